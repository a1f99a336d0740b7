"""Hayes and Danezis, "Learning universal adversarial perturbations with generative models", 2018."""

from pydantic import Field
from torch import Tensor

from feint.universal.losses import logit_margin, target_logit_margin
from feint.universal.method import GeneratorUniversalAttack, TargetedMixin
from feint.universal.parameterizations import ParameterizationConfig
from feint.universal.samplers import Batch
from feint.universal.state import FitState

PLATEAU_WINDOW = 5  # steps
SCALE_INCREMENT = 0.25


class GMUAP(GeneratorUniversalAttack, TargetedMixin):
    """A margin loss plus a penalty on the perturbation's norm. The output scale grows when the loss plateaus.

    Unlike in the authors' code, the output is projected into the budget.
    """

    size_weight: float = Field(default=4.0, ge=0)
    """The weight of the penalty on the perturbation's norm."""
    latent: int = Field(default=100, ge=1)
    """The dimension of the generator's latent vector."""

    def form(self) -> ParameterizationConfig:
        return ParameterizationConfig(kind="grown", width=self.width, latent=self.latent)

    def loss(self, fit: FitState, batch: Batch) -> Tensor:
        deltas = fit.compute_deltas(batch.x)
        logits = fit.logits(fit.domain.apply_perturbation(batch.x, deltas))
        if self.target:
            margins = target_logit_margin(logits, self.target)
        else:
            margins = logit_margin(logits, fit.get_clean_logits(batch).argmax(1))
        fit.method_state.setdefault("gaps", []).append(float(margins.detach().clamp_min(0).mean()))
        return (margins.clamp_min(0) + self.size_weight * fit.budget.compute_norm(deltas)).mean()

    def step(self, fit: FitState, batch: Batch) -> int:
        pass_count, margin_history = super().step(fit, batch), fit.method_state["gaps"]
        if len(margin_history) == 2 * PLATEAU_WINDOW:
            if sum(margin_history[PLATEAU_WINDOW:]) > 0.9 * sum(margin_history[:PLATEAU_WINDOW]):
                fit.parameterization.get_buffer("scale").add_(SCALE_INCREMENT).clamp_(max=2)
            del margin_history[:PLATEAU_WINDOW]
        return pass_count
