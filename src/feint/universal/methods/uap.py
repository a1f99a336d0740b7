"""Moosavi-Dezfooli, Fawzi, Fawzi and Frossard, "Universal adversarial perturbations", CVPR 2017."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from feint.core.criterion import NO_PREDICTION, Criterion, predict_classes
from feint.runtime.device import Precision
from feint.universal.method import PresetMixin
from feint.universal.samplers import Batch
from feint.universal.state import FitState


class UAP(PresetMixin):
    """Adds a DeepFool step across the nearest decision boundary for each input whose prediction is unchanged."""

    passes: int = Field(default=1_000, ge=1)
    precision: Precision = "float32"
    """The surrogate's arithmetic. DeepFool's steps can be as small as the rounding error of bfloat16."""
    batch_size: int = Field(default=1, ge=1)
    candidates: int = Field(default=2, ge=2)
    """The number of top classes, including the predicted one, whose boundaries DeepFool considers."""
    deepfool_steps: int = Field(default=10, ge=1)
    """The maximum number of DeepFool iterations for each input."""
    overshoot: float = Field(default=0.02, ge=0)
    """The distance that a step goes beyond the boundary, as a fraction of the distance to it."""
    min_step_size: float = Field(default=0.2, ge=0)
    """The minimum RMS of a DeepFool step, as a fraction of the per-element budget."""
    enough: float = Field(default=0.8, gt=0, le=1)
    """The fooling rate on the validation batch at which the fit stops."""

    paper_options: ClassVar[Mapping[str, Any]] = {
        "passes": 2_800_000,  # about ten epochs of 10,000 images, with one validation after each
        "patience": 10,
        "candidates": 10,
        "min_step_size": 0.0,
    }

    def estimate_gradient_passes(self, batch_size: int) -> int:
        return batch_size * self.deepfool_steps * (self.candidates - 1)

    def step(self, fit: FitState, batch: Batch) -> int:
        pass_count = 0
        for x, label in zip(batch.x.split(1), fit.get_clean_logits(batch).argmax(1).tolist(), strict=True):
            shift, sample_pass_count = self.run_deepfool(fit, fit.perturbed(x).detach(), label)
            fit.delta.data = fit.budget.project_perturbation(fit.delta.data + shift)
            pass_count += sample_pass_count
        state = fit.method_state
        state["skipped_input_count"] = 0 if pass_count else state.get("skipped_input_count", 0) + len(batch)
        return pass_count

    def has_converged(self, fit: FitState) -> bool:
        # Two epochs' worth of consecutive inputs include one complete epoch, so every input is misclassified.
        return fit.method_state.get("skipped_input_count", 0) >= 2 * len(fit.data or ())

    def run_deepfool(self, fit: FitState, start: Tensor, label: int) -> tuple[Tensor, int]:
        """Return a shift that changes the prediction of `start` from `label`, or zero, and the gradient pass count."""
        shift, pass_count, mask = torch.zeros_like(start), 0, fit.domain.get_perturbation_mask(start)
        logits = fit.logits(point := start.clone().requires_grad_())[0]
        competitors = logits.topk(min(self.candidates, len(logits))).indices[1:]
        min_length = self.min_step_size * fit.element_bound * math.sqrt(int(fit.domain.count_budget_elements(mask)))
        for _ in range(self.deepfool_steps):
            if int(logits.argmax()) != label:
                break
            margins = logits[competitors] - logits[label]
            normals = compute_jacobian(margins, point) * mask
            lengths = normals.flatten(1).norm(dim=1).clamp_min(1e-12)
            distances = (margins.detach().abs() + 1e-4) / lengths
            nearest = int(distances.argmin())
            step_length = ((1 + self.overshoot) * distances[nearest]).clamp_min(min_length)
            shift = shift + step_length * (normals[nearest] / lengths[nearest])
            logits = fit.logits(point := (start + shift).requires_grad_())[0]
            pass_count += len(competitors)
        is_misclassified = int(predict_classes(logits)) not in (label, NO_PREDICTION)
        return shift.nan_to_num(0, 0, 0) * is_misclassified, pass_count

    def compute_sample_scores(self, logits: Tensor, clean_logits: Tensor) -> Tensor:
        return Criterion(clean_logits.argmax(1)).is_met(predict_classes(logits)).float()

    def is_score_sufficient(self, score: float) -> bool:
        return score >= self.enough


def compute_jacobian(values: Tensor, point: Tensor) -> Tensor:
    """Return the (K, ...) gradients of the (K,) `values` at the (1, ...) input `point`, from one forward pass."""

    def compute_vjp(weights: Tensor) -> Tensor:
        return torch.autograd.grad(values, point, weights, retain_graph=True, materialize_grads=True)[0][0]

    if not values.requires_grad:
        return point.new_zeros(len(values), *point.shape[1:])
    basis = torch.eye(len(values), device=point.device)
    try:
        with warnings.catch_warnings(action="ignore"):  # vmap warns about operations without a batching rule
            return torch.vmap(compute_vjp)(basis)
    except RuntimeError:  # a custom backward function may not support vmap
        return torch.stack([compute_vjp(weights) for weights in basis])
