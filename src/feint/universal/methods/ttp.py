"""Naseer, Khan, Hayat, Khan and Porikli, "On generating transferable targeted perturbations", ICCV 2021."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from feint import limits
from feint.errors import FeintError
from feint.progress import show_message
from feint.universal.method import ClassGroup, GeneratorUniversalAttack, PresetMixin, TargetedMixin
from feint.universal.parameterizations import ClampedParameterization, ParameterizationConfig
from feint.universal.samplers import Batch, BatchSampler, concatenate_samplers, make_data_sampler
from feint.universal.state import FitState

HEAD_START_FRACTION = 0.8  # the fraction of `passes` over which `head_start` decays to 1
MIN_TARGET_SAMPLE_COUNT = 10  # fewer training samples of the target get a note


class TTP(GeneratorUniversalAttack, TargetedMixin, PresetMixin):
    """An input-dependent generator trained to match the logits of real target-class inputs, in three views."""

    target: ClassGroup = Field(min_length=1)
    """The target classes. The training split must have samples both inside and outside them."""
    passes: int = Field(default=7_200, ge=1)
    batch_size: int = Field(default=2, ge=2)
    rate: float = Field(default=1e-3, gt=0)
    width: float = Field(default=0.19, gt=0, le=limits.MAX_WIDTH)
    smooth: bool = True
    """Apply a Gaussian blur to the generator's output."""
    input_dependent: bool = True
    """Train a generator. If false, fit one perturbation directly, which needs far fewer passes."""
    head_start: float = Field(default=8.0, ge=1, le=100)
    """The initial multiple of the budget in training, at which more elements get a gradient through the clamp."""

    needs_labels: ClassVar[bool] = True
    paper_options: ClassVar[Mapping[str, Any]] = {
        "passes": 3_000_000,  # 20 epochs of 50,000 images, in three views
        "patience": 10,
        "batch_size": 20,
        "rate": 2e-4,
        "width": 1.0,
        "head_start": 1.0,
    }

    def form(self) -> ParameterizationConfig:
        if self.input_dependent:
            return ParameterizationConfig(kind="clamped", width=self.width, smooth=self.smooth)
        return ParameterizationConfig()

    def source(self, fit: FitState) -> BatchSampler:
        if fit.data is None:
            raise FeintError("TTP needs labeled data, got none.")
        is_target = np.isin(fit.data.labels, self.target)
        self._check_target_sample_count(fit, int(is_target.sum()), len(is_target))
        return concatenate_samplers(
            make_data_sampler(fit.data[~is_target], self.seed), make_data_sampler(fit.data[is_target], self.seed)
        )

    def _check_target_sample_count(self, fit: FitState, target_count: int, total_count: int) -> None:
        summary = (
            f"{target_count} of the {total_count} training samples have a label in 'target' "
            f"({reprlib.repr(list(self.target))})"
        )
        if target_count in (0, total_count):
            raise FeintError(
                f"TTP needs at least 1 training sample inside the target and 1 outside it, but {summary}. "
                "Choose another target, or use f-uap, which needs no sample of the target."
            )
        if target_count < MIN_TARGET_SAMPLE_COUNT:
            note = (
                f"Only {summary}. TTP matches their logits, and its paper uses at least 1,000, so the result "
                "may be weak. Add samples, or use a group of similar classes as the target."
            )
            fit.add_note(note)
            show_message(note)  # before the fit, while interrupting it loses no work

    def get_batch_size(self, fit: FitState) -> int:
        return 2 * self.batch_size  # inputs to perturb, then as many of the target

    def estimate_gradient_passes(self, batch_size: int) -> int:
        return 3 * (batch_size // 2)

    def step(self, fit: FitState, batch: Batch) -> int:
        if isinstance(fit.parameterization, ClampedParameterization):
            fit.parameterization.budget_multiplier = self._get_budget_multiplier(fit)
        return super().step(fit, batch)

    def is_ready_for_validation(self, fit: FitState) -> bool:
        return not self.input_dependent or self._get_budget_multiplier(fit) == 1

    def _get_budget_multiplier(self, fit: FitState) -> float:
        return self.head_start ** max(1 - fit.gradient_pass_count / (HEAD_START_FRACTION * self.passes), 0)

    def loss(self, fit: FitState, batch: Batch) -> Tensor:
        x, target_logits = batch.x[: len(batch) // 2], fit.get_clean_logits(batch[len(batch) // 2 :])
        rng = fit.make_rng(len(x), "views")
        views = (x, fit.domain.rotate_right_angle(x, rng), fit.domain.augment_inputs(x, rng))
        perturbed = torch.cat(
            [fit.perturbed(view) for view in views]
        )  # the generator batch-normalizes each view separately
        return matching_loss(fit.logits(perturbed).chunk(len(views)), target_logits)


def matching_loss(views: Sequence[Tensor], target_logits: Tensor) -> Tensor:
    """Return TTP's distribution-matching loss for every view, plus its neighborhood loss for the transformed views.

    Args:
        views: The (N, classes) logits of each view, starting with the untransformed one.
        target_logits: The (N, classes) logits of real inputs of the target.
    """
    distributions = [symmetric_kl_divergence(view, target_logits) for view in views]
    neighborhoods = [
        symmetric_kl_divergence(
            compute_cosine_matrix(views[0], view), compute_cosine_matrix(target_logits, target_logits)
        )
        for view in views[1:]
    ]
    return sum(distributions[1:] + neighborhoods, distributions[0])


def symmetric_kl_divergence(first: Tensor, second: Tensor) -> Tensor:
    """Return the symmetric KL divergence between softmax rows, averaged over rows."""
    first, second = first.log_softmax(1), second.log_softmax(1)
    return ((first.exp() - second.exp()) * (first - second)).sum(1).mean()


def compute_cosine_matrix(first: Tensor, second: Tensor) -> Tensor:
    """Return the cosine similarity of each row of `first` with each row of `second`."""
    return F.normalize(first, dim=1) @ F.normalize(second, dim=1).T
