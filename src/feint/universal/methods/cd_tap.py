"""Naseer, Khan, Khan, Khan and Porikli, "Cross-domain transferability of adversarial perturbations", NeurIPS 2019."""

from pydantic import Field
from torch import Tensor

from feint.universal.losses import cross_entropy, target_cross_entropy
from feint.universal.method import GeneratorUniversalAttack, TargetedMixin
from feint.universal.parameterizations import ParameterizationConfig
from feint.universal.samplers import Batch
from feint.universal.state import FitState


class CDTAP(GeneratorUniversalAttack, TargetedMixin):
    """An input-dependent generator, trained with a relativistic cross-entropy or, with a target, the plain one."""

    batch_size: int = Field(default=15, ge=1)
    smooth: bool = False
    """Apply a Gaussian blur to the generator's output."""

    def form(self) -> ParameterizationConfig:
        return ParameterizationConfig(kind="clamped", width=self.width, smooth=self.smooth)

    def loss(self, fit: FitState, batch: Batch) -> Tensor:
        logits = fit.logits(fit.perturbed(batch.x))
        if self.target:
            return target_cross_entropy(logits, self.target).mean()
        clean_logits = fit.get_clean_logits(batch)
        return -cross_entropy(logits - clean_logits, clean_logits.argmax(1)).mean()
