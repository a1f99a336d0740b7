"""Feint's own attack, which emphasizes the components of the surrogate's gradient that transfer to other networks."""

from pydantic import Field
from torch import Tensor

from feint.attacks.components import Momentum, chain
from feint.attacks.methods.fgsm import MIFGSM
from feint.attacks.state import Recipe, Run
from feint.core.losses import attack_margin


class Feint(MIFGSM):
    """MI-FGSM on the log-odds margin, with each gradient computed at a random neighbor of the input.

    An untargeted attack also applies the domain's gradient filter: for skeletons, a temporal band-pass and
    joint-mean filter.
    """

    steps: int = Field(default=40, ge=0)
    step_size: float = Field(default=0.5, gt=0)
    neighbours: float = Field(default=2.0, ge=0)
    """The distance from the perturbed input at which each gradient is computed, as a multiple of the budget."""
    cycles: float | None = Field(default=None, ge=0)
    """The center of the temporal pass band, in cycles per clip. 0 disables it; None is one cycle per 12 frames."""
    together: float = Field(default=3.0, ge=0)
    """The weight of the mean direction of a person's joints, which is added to the direction of each joint."""

    def recipe(self, run: Run) -> Recipe:
        radius = self.neighbours * run.element_bound * run.mask

        def compute_neighbor_gradient(x: Tensor) -> Tensor:
            return run.gradient(x + radius * run.make_rng().sample_signs(*x.shape[1:]))

        def filter_direction(direction: Tensor) -> Tensor:
            if run.criterion.targeted:
                return direction
            return run.domain.filter_gradient(direction, run.mask, self.cycles, self.together)

        return Recipe(
            loss=attack_margin,
            estimate=compute_neighbor_gradient,
            filter=chain(Momentum(self.momentum, run.element_counts), filter_direction),
        )
