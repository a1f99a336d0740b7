"""Stochastic sign-gradient ascent on a clipped cross-entropy."""

import torch
from pydantic import Field
from torch import Tensor

from feint.core.tensor_ops import normalize_mean_abs
from feint.models.inference import compute_input_gradient
from feint.universal.losses import cross_entropy, target_cross_entropy
from feint.universal.method import TargetedMixin
from feint.universal.samplers import Batch
from feint.universal.state import FitState


class SPGD(TargetedMixin):
    """Shafahi et al., "Universal adversarial training", AAAI 2020."""

    passes: int = Field(default=10_000, ge=1)
    batch_size: int = Field(default=250, ge=1)
    step_size: float = Field(default=0.1, gt=0)
    """The step size, as a fraction of the budget."""
    clip: float = Field(default=9.0, gt=0)
    """The maximum of each sample's untargeted cross-entropy."""
    momentum: float = Field(default=0.0, ge=0, le=1)
    """The decay factor of the accumulated normalized gradient."""

    def get_batch_size(self, fit: FitState) -> int:
        return max(min(self.batch_size, len(fit.data or ()), self.passes // self.estimate_gradient_passes(1)), 1)

    def compute_objectives(self, logits: Tensor, clean_predictions: Tensor) -> Tensor:
        """Return the (N,) objective H to maximize. Clipping stops one misclassified sample from dominating the mean."""
        if self.target:
            return -target_cross_entropy(logits, self.target)
        return cross_entropy(logits, clean_predictions).clamp_max(self.clip)

    def compute_gradient(self, fit: FitState, delta: Tensor, x: Tensor, clean_predictions: Tensor) -> Tensor:
        """Return the gradient of the mean objective on `x` with respect to `delta`."""
        delta = delta.detach().requires_grad_()

        def compute_chunk_gradient(rows: slice) -> Tensor:
            logits = fit.logits(fit.domain.apply_perturbation(x[rows], delta))
            return compute_input_gradient(self.compute_objectives(logits, clean_predictions[rows]), delta)

        return torch.stack(fit.model.map_chunks(compute_chunk_gradient, len(x))).sum(0).nan_to_num(0, 0, 0) / len(x)

    def compute_direction(self, fit: FitState, x: Tensor, clean_predictions: Tensor) -> Tensor:
        """Return the unnormalized update direction for the inputs `x`."""
        return self.compute_gradient(fit, fit.delta, x, clean_predictions)

    def apply_update(self, fit: FitState, delta: Tensor, direction: Tensor) -> Tensor:
        """Return `delta` after one projected steepest-ascent step along `direction`."""
        return fit.budget.project_perturbation(
            delta.detach() + self.step_size * fit.budget.eps * fit.budget.compute_ascent_direction(direction)
        )

    def step(self, fit: FitState, batch: Batch) -> int:
        direction = normalize_mean_abs(self.compute_direction(fit, batch.x, fit.get_clean_logits(batch).argmax(1)))
        fit.method_state["momentum"] = direction + self.momentum * fit.method_state.get("momentum", direction * 0).to(
            direction
        )
        fit.delta.data = self.apply_update(fit, fit.delta, fit.method_state["momentum"])
        return self.estimate_gradient_passes(len(batch))


class SGA(SPGD):
    """Liu et al., "Enhancing generalization of universal adversarial perturbation through gradient aggregation",
    ICCV 2023. Each outer step follows the sum of the gradients of many inner steps on small batches."""

    passes: int = Field(default=40_000, ge=1)
    inner_batch_size: int = Field(default=10, ge=1)
    """The number of inputs in each inner step."""
    rounds: int = Field(default=4, ge=1)
    """The number of epochs of inner steps over each batch."""

    def estimate_gradient_passes(self, batch_size: int) -> int:
        return self.rounds * batch_size

    def compute_direction(self, fit: FitState, x: Tensor, clean_predictions: Tensor) -> Tensor:
        inner_delta, gradient_sum = fit.delta.detach(), torch.zeros_like(fit.delta)
        for _ in range(self.rounds):
            for rows in torch.randperm(len(x)).to(x.device, non_blocking=True).split(self.inner_batch_size):
                gradient = self.compute_gradient(fit, inner_delta, x[rows], clean_predictions[rows])
                inner_delta, gradient_sum = self.apply_update(fit, inner_delta, gradient), gradient_sum + gradient
        return gradient_sum
