"""Xie et al., "Improving transferability of adversarial examples with input diversity", CVPR 2019."""

from pydantic import Field
from torch import Tensor

from feint.attacks.components import Momentum
from feint.attacks.methods.fgsm import MIFGSM
from feint.attacks.state import Recipe, Run
from feint.core.tensor_ops import reshape_per_sample


class DIM(MIFGSM):
    """Differentiates through a random transform of the input, which the domain defines."""

    probability: float = Field(default=0.5, ge=0, le=1)
    """The probability that a sample is transformed at a step."""
    momentum: float = Field(default=0.0, ge=0, le=1)

    def recipe(self, run: Run) -> Recipe:
        def transform_inputs(x: Tensor) -> Tensor:
            rng = run.make_rng()
            return run.domain.diversify_inputs(x, rng).where(
                reshape_per_sample(rng.sample_bernoulli(self.probability), x), x
            )

        return Recipe(transform=transform_inputs, filter=Momentum(self.momentum, run.element_counts))
