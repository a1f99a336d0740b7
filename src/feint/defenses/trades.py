"""Zhang et al., "Theoretically principled trade-off between robustness and accuracy", ICML 2019."""

from typing import Annotated

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from feint.attacks import IterativeAttack, Recipe, Run
from feint.core.budget import Linf, parse_eps
from feint.core.criterion import Criterion
from feint.defenses.base import GRADIENT_PASSES_PER_SAMPLE, Defense, TrainingContext
from feint.models.classifier import Classifier
from feint.models.inference import optimize_for_inference
from feint.runtime.rng import PerSampleRNG
from feint.training.supervised import SupervisedTrainer


class TRADES(Defense):
    """Adversarial training that penalizes the KL divergence between clean and worst-case predictions."""

    eps: Annotated[float, BeforeValidator(parse_eps)] = Field(default=0.01, gt=0)
    """The L-infinity radius of the training perturbations, in the data's units."""
    beta: float = Field(default=6.0, ge=0)
    """The weight of the KL divergence relative to the cross-entropy."""
    steps: int = Field(default=20, ge=1)
    """The number of PGD steps that maximize the divergence for each batch."""

    def train_model(self, context: TrainingContext) -> Classifier:
        return context.train_network(self.compute_penalty)

    def estimate_gradient_passes(self, sample_count: int, epoch_count: int) -> float:
        return sample_count * epoch_count * (2 * GRADIENT_PASSES_PER_SAMPLE + self.steps)

    def compute_penalty(self, trainer: SupervisedTrainer, x: Tensor, logits: Tensor, rng: PerSampleRNG) -> Tensor:
        """Return `beta` times the mean divergence from the clean `logits` that PGD reaches within `eps` of `x`."""
        model = optimize_for_inference(trainer.model, precision=trainer.precision)
        attack = DivergenceAscent(steps=self.steps, step_size=2.5 / self.steps)
        run = Run(attack, [model], x, Criterion(torch.arange(len(x))), Linf(self.eps))
        run.x = run.project(x + rng.sample_uniform(-self.eps, self.eps, *x.shape[1:]))
        for _ in run.iterate_steps():
            pass
        return self.beta * kl_divergence(logits, trainer.compute_logits(run.x)).mean()


class DivergenceAscent(IterativeAttack):
    """Maximizes the divergence from the clean prediction. Its criterion holds row indices in place of classes."""

    def recipe(self, run: Run) -> Recipe:
        clean = run.models[0].predict_stream_logits(run.clean)
        return Recipe(
            readout=lambda stream_logits: stream_logits,
            loss=lambda stream_logits, criterion: kl_divergence(clean[criterion.classes], stream_logits),
        )


def kl_divergence(clean: Tensor, perturbed: Tensor) -> Tensor:
    """KL(softmax clean || softmax perturbed) of each sample, summed over streams."""
    clean, perturbed = clean.log_softmax(-1), perturbed.log_softmax(-1)
    return (clean.exp() * (clean - perturbed)).flatten(1).sum(1)
