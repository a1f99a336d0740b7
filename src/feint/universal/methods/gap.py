"""Generators whose output is scaled into the budget."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from feint.universal.losses import cross_entropy, target_cross_entropy
from feint.universal.method import GeneratorUniversalAttack, TargetedMixin
from feint.universal.parameterizations import ParameterizationConfig
from feint.universal.samplers import Batch
from feint.universal.state import FitState


class GAP(GeneratorUniversalAttack, TargetedMixin):
    """Poursaeed, Katsman, Gao and Belongie, "Generative adversarial perturbations", CVPR 2018."""

    input_dependent: bool = False
    """Generate a perturbation from each input, instead of one from a fixed noise pattern."""
    objective: Literal["least-likely", "away"] = "least-likely"
    """The untargeted loss: toward the least likely class, or away from the predicted class."""
    passes: int = Field(default=15_000, ge=1)
    batch_size: int = Field(default=30, ge=1)

    def form(self) -> ParameterizationConfig:
        return ParameterizationConfig(
            kind="scaled" if self.input_dependent else "fixed", width=self.width, per_channel=True
        )

    def loss(self, fit: FitState, batch: Batch) -> Tensor:
        logits = fit.logits(fit.perturbed(batch.x))
        if self.target:
            return target_cross_entropy(logits, self.target).mean().clamp_min(1e-20).log()
        if self.objective == "away":
            return -cross_entropy(logits, fit.get_clean_logits(batch).argmax(1)).mean().clamp_min(1e-20).log()
        return cross_entropy(logits, fit.get_clean_logits(batch).argmin(1)).mean().clamp_min(1e-20).log()


class GMTUAP(GeneratorUniversalAttack, TargetedMixin):
    """Hashemi, Bär, Mozaffari and Fingscheidt, "Transferable universal adversarial perturbations using generative
    models", 2020. Combines cross-entropy with the activation energy of the first layer."""

    alpha: float = Field(default=0.7, ge=0, le=1)
    """The weight of the cross-entropy. The activation energy has weight `1 - alpha`."""
    layer: str | None = None
    """The layer whose activation energy is maximized; None for the first feature layer."""

    @property
    def uses_labels(self) -> bool:
        return not self.target

    def form(self) -> ParameterizationConfig:
        return ParameterizationConfig(kind="fixed", width=self.width, per_channel=True)

    def loss(self, fit: FitState, batch: Batch) -> Tensor:
        activation, logits = fit.extract_features(
            fit.perturbed(batch.x), [self.layer or fit.feature_layers[0]], with_logits=True
        )
        energy_loss = -activation.square().sum((1, 2), dtype=torch.float32).clamp_min(1e-20).log() / 2
        fooling_loss = (
            target_cross_entropy(logits, self.target) if self.target else -cross_entropy(logits, batch.labels)
        )
        return (self.alpha * fooling_loss + (1 - self.alpha) * energy_loss).mean()
