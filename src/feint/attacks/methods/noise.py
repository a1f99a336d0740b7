"""The control: a random perturbation of the same budget, which uses no model."""

from typing import ClassVar

from torch import Tensor

from feint.attacks.base import Attack, AttackResult
from feint.core.budget import Budget
from feint.core.criterion import Criterion
from feint.core.domain import Domain
from feint.models.inference import Model
from feint.runtime.rng import PerSampleRNG, hash_samples


class Noise(Attack):
    """Adds random signs, scaled to the full budget."""

    takes_ensemble: ClassVar[bool] = True
    is_control: ClassVar[bool] = True

    def perturb_inputs(self, models: list[Model], x: Tensor, criterion: Criterion, budget: Budget) -> AttackResult:
        return AttackResult(self.add_noise(x, models[0].domain, budget), gradient_passes=0)

    def add_noise(self, x: Tensor, domain: Domain, budget: Budget) -> Tensor:
        """Return the (N, *shape) inputs `x` with noise added, within `budget` and the mask and bounds of `domain`."""
        mask = self.get_perturbation_mask(domain, x)
        signs = PerSampleRNG(self.seed, hash_samples(x), x.device).fold_in("noise").sample_signs(*x.shape[1:]) * mask
        return budget.add_perturbation(x, budget.eps * budget.compute_ascent_direction(signs), mask, domain.bounds)
