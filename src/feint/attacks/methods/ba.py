"""Li, Guo, Zuo and Chen, "Making substitute models more Bayesian can enhance transferability of adversarial
examples", ICLR 2023."""

import copy

import torch
from pydantic import Field
from torch import Tensor, nn

from feint.attacks.components import Momentum
from feint.attacks.fitted import FittedAttack
from feint.attacks.state import Recipe, Run
from feint.bayesian.finetuning import FineTuningConfig, fine_tune, flatten_weights, set_weights
from feint.core.dataset import Split
from feint.models.inference import Model, get_classifier
from feint.runtime.rng import make_generator

FINE_TUNING_PASS_COUNT = 5  # estimated gradient passes per sample and epoch


class BA(FittedAttack, FineTuningConfig):
    """Averages the gradients of networks sampled from a Gaussian posterior around a fine-tuned surrogate."""

    draws: int = Field(default=20, ge=1)
    """The number of networks sampled at each step."""
    scale: float = Field(default=1.5, ge=0)
    """The factor on the standard deviation of the weight posterior."""
    momentum: float = Field(default=0.0, ge=0, le=1)

    def fit_surrogate(self, model: Model, data: Split) -> tuple[nn.Module, Tensor]:
        config = FineTuningConfig(**self.model_dump(include=set(FineTuningConfig.model_fields)))
        return fine_tune(get_classifier(model), data, config)

    def estimate_fit_passes(self, sample_count: int) -> float:
        return FINE_TUNING_PASS_COUNT * self.epochs * sample_count

    def count_networks_per_step(self) -> int:
        return self.draws

    def estimate_gradient_passes(self, member_count: int) -> int:
        return self.steps * self.draws

    def recipe(self, run: Run) -> Recipe:
        device = run.clean.device
        fine_tuned, posterior_std = self._fit_result
        network, std = copy.deepcopy(fine_tuned).to(device), self.scale * posterior_std.to(device)
        mean = flatten_weights(network)

        def average_gradients(x: Tensor) -> Tensor:
            total, generator = torch.zeros_like(x), make_generator(self.seed, "networks", run.step, device=device)
            for _ in range(self.draws):
                set_weights(network, torch.normal(mean, std, generator=generator))
                total += run.gradient(x, [run.models[0].with_weights(network)])
            return total / self.draws

        return Recipe(estimate=average_gradients, filter=Momentum(self.momentum, run.element_counts))
