"""Zhang, Benz, Imtiaz and Kweon, "Understanding adversarial examples from the mutual influence of images and
perturbations", CVPR 2020.

This file is also the template for a new method: copy it, rename the class, and change its options and `loss`.
`feint.universal` exports every Feint name that it imports.
"""

from pydantic import Field
from torch import Tensor

from feint.universal.losses import logit_margin, target_logit_margin
from feint.universal.method import ByAdam, TargetedMixin
from feint.universal.samplers import Batch
from feint.universal.state import FitState


class FUAP(ByAdam, TargetedMixin):
    """Minimizes a logit margin. With a target it needs no labels, so the inputs may come from another data set."""

    # Options are annotated fields. `ByAdam` adds `rate`, and `TargetedMixin` adds `target`.
    margin: float = Field(default=10.0, ge=0)
    """The logit margin beyond which a successfully attacked sample contributes no gradient."""
    passes: int = Field(default=64_000, ge=1)

    @property
    def uses_labels(self) -> bool:
        return not self.target  # only the untargeted loss reads `batch.labels`

    def loss(self, fit: FitState, batch: Batch) -> Tensor:
        logits = fit.logits(fit.perturbed(batch.x))  # (N, classes), differentiable with respect to the perturbation
        if self.target:
            margins = target_logit_margin(logits, self.target, detach_competitor=True)
        else:
            margins = logit_margin(logits, batch.labels)
        return margins.clamp_min(-self.margin).mean()  # a scalar, which the fit minimizes
