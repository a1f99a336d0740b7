"""Ma et al., "Transferable adversarial attack for both vision transformers and convolutional networks via momentum
integrated gradients", ICCV 2023."""

import torch
from pydantic import Field
from torch import Tensor

from feint.attacks.components import Momentum
from feint.attacks.methods.fgsm import MIFGSM
from feint.attacks.state import Recipe, Run


class MIG(MIFGSM):
    """Follows the gradient of the class probability, averaged along the straight path from zero to the input."""

    scales: int = Field(default=20, ge=1)
    """The number of points on the path. Each costs one gradient pass per step."""

    def estimate_gradient_passes(self, member_count: int) -> int:
        return self.steps * self.scales

    def recipe(self, run: Run) -> Recipe:
        # Integrated gradients would also multiply by the input, which reverses the step on negative coordinates.
        def integrate_gradients(x: Tensor) -> Tensor:
            total = torch.zeros_like(x)
            for index in range(1, self.scales + 1):
                point = (x * (index / self.scales)).where(run.mask, x)
                total.add_(run.gradient(point), alpha=index / self.scales**2)
            return total

        return Recipe(
            loss=lambda logits, criterion: criterion.select_signed_score(logits.softmax(-1)),
            estimate=integrate_gradients,
            filter=Momentum(self.momentum, run.element_counts),
        )
