"""The fitting loop of every universal method: pass counting, validation, early stopping and checkpoints."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from feint.core.dataset import Split
from feint.errors import FeintError
from feint.progress import DurationEstimator, track_progress
from feint.runtime.rng import fork_seeded_rng, hash_samples
from feint.storage.checkpoint import Checkpoint
from feint.universal.samplers import Batch, BatchSampler, make_data_sampler
from feint.universal.state import FitState

VALIDATION_COUNT = 10  # per fit
MIN_VALIDATION_SIZE, MAX_VALIDATION_SIZE = 16, 256
VALIDATION_STEP = 10**9  # the sampler step of the validation batch, which training never reaches
MIN_BUDGET_USAGE = 0.5  # a result whose RMS is below this fraction of the per-element bound gets a note


class FitHooks(Protocol):
    """The options and hooks that the loop uses. `UniversalAttack` implements and documents them."""

    @property
    def passes(self) -> int: ...
    @property
    def patience(self) -> int: ...
    @property
    def seed(self) -> int: ...
    def initialize_delta(self, fit: FitState) -> None: ...
    def source(self, fit: FitState) -> BatchSampler: ...
    def get_batch_size(self, fit: FitState) -> int: ...
    def estimate_gradient_passes(self, batch_size: int) -> int: ...
    def step(self, fit: FitState, batch: Batch) -> int: ...
    def has_converged(self, fit: FitState) -> bool: ...
    def is_ready_for_validation(self, fit: FitState) -> bool: ...
    def compute_score(self, fit: FitState, batch: Batch, clean_logits: Tensor, is_selection_data: bool) -> float: ...
    def is_score_sufficient(self, score: float) -> bool: ...


class _Validator:
    """Scores the perturbation on one fixed batch, and tracks the best parameters."""

    def __init__(self, method: FitHooks, fit: FitState, sampler: BatchSampler, selection: Split | None) -> None:
        self._method, self._fit, self._is_selection_data = method, fit, bool(selection)
        size = min(max(method.passes // (2 * VALIDATION_COUNT), MIN_VALIDATION_SIZE), MAX_VALIDATION_SIZE)
        if selection:  # its row indices would collide with those of the training split in the cache
            batch = replace(make_data_sampler(selection, method.seed)(0, min(size, len(selection))), rows=None)
            fit.sample_hashes.update(hash_samples(batch.x))
        else:
            batch = sampler(VALIDATION_STEP, size)
            fit.record_samples(batch)
        self.batch = batch.to(fit.model.device)
        self._clean_logits = fit.model.predict_logits(self.batch.x)
        # Saved in checkpoints: the best parameters and their score, the number of validations without improvement,
        # and the gradient pass count at the last validation.
        self.record: dict[str, Any] = {"best": None, "score": -torch.inf, "stale": 0, "checked_at": 0}

    @property
    def is_due(self) -> bool:
        elapsed_pass_count = self._fit.gradient_pass_count - self.record["checked_at"]
        interval = self._method.passes / VALIDATION_COUNT
        return elapsed_pass_count >= interval and self._method.is_ready_for_validation(self._fit)

    @torch.no_grad()
    def validate_parameters(self) -> bool:
        """Record the parameters if they have the best score so far, and return whether to stop early."""
        method, fit, record = self._method, self._fit, self.record
        fit.parameterization.eval()
        score = method.compute_score(fit, self.batch, self._clean_logits, self._is_selection_data)
        fit.parameterization.train()
        record["stale"] = 0 if score > record["score"] else record["stale"] + 1
        record["checked_at"] = fit.gradient_pass_count
        if score >= record["score"] or record["best"] is None:
            record["best"] = {name: tensor.clone() for name, tensor in fit.parameterization.state_dict().items()}
            record["score"] = score
        return record["stale"] >= method.patience or method.is_score_sufficient(score)


def run_fit(method: FitHooks, fit: FitState, selection: Split | None, checkpoint_path: Path | None) -> None:
    """Train `fit.parameterization`, and leave it in evaluation mode with its best parameters.

    Args:
        method: The universal method.
        fit: A new state, which is updated in place.
        selection: The validation data; None to validate on a batch from the method's own sampler.
        checkpoint_path: The file to resume from and to save progress to, if any.

    Raises:
        FeintError: If one step needs more gradient passes than `method.passes`.
    """
    checkpoint, name = Checkpoint(checkpoint_path), type(method).__name__
    if saved_state := checkpoint.load_state():
        fit.load_state_dict(saved_state)
    else:
        method.initialize_delta(fit)
    sampler, batch_size = method.source(fit), method.get_batch_size(fit)
    step_pass_count = method.estimate_gradient_passes(batch_size)
    if fit.gradient_pass_count + step_pass_count > method.passes and not fit.step:
        raise FeintError(
            f"One step takes {step_pass_count} gradient passes, but passes={method.passes} leaves "
            f"{method.passes - fit.gradient_pass_count}. Raise 'passes' or lower 'batch_size'."
        )
    validator = _Validator(method, fit, sampler, selection)
    if saved_state:
        validator.record = saved_state["record"]

    estimator = DurationEstimator(name, method.passes, max(fit.gradient_pass_count, fit.step))
    with track_progress(name, method.passes) as update_progress, ThreadPoolExecutor(1) as prefetcher:
        next_batch, is_finished = prefetcher.submit(sampler, fit.step, batch_size), False
        while not is_finished:
            batch, next_batch = next_batch.result(), prefetcher.submit(sampler, fit.step + 1, batch_size)
            _take_step(method, fit, batch)
            is_finished = fit.gradient_pass_count + step_pass_count > method.passes or fit.step >= method.passes
            is_finished |= method.has_converged(fit)
            if is_finished or validator.is_due:
                is_finished |= validator.validate_parameters()
            update_progress(fit.gradient_pass_count)
            if not is_finished:
                estimator.record_step(max(fit.gradient_pass_count, fit.step))  # the loop ends at either limit
                if checkpoint.is_due:
                    checkpoint.save(fit.state_dict() | {"record": validator.record})
    fit.parameterization.load_state_dict(validator.record["best"])
    fit.parameterization.eval()
    _check_budget_usage(fit, validator.batch.x[:MIN_VALIDATION_SIZE], method.passes)


def _take_step(method: FitHooks, fit: FitState, batch: Batch) -> None:
    fit.record_samples(batch)
    with fork_seeded_rng(method.seed, fit.step):
        fit.gradient_pass_count += method.step(fit, batch.to(fit.model.device))
    fit.parameterization.project_parameters()
    fit.step += 1


@torch.no_grad()
def _check_budget_usage(fit: FitState, x: Tensor, max_pass_count: int) -> None:
    """Add a note if the perturbation's RMS, over the perturbable elements of `x`, is far below the budget."""
    mask = fit.domain.get_perturbation_mask(x).expand_as(x)
    rms = float(fit.compute_deltas(x).expand_as(x)[mask].square().mean().sqrt())
    if rms < MIN_BUDGET_USAGE * fit.element_bound:
        fit.add_note(
            f"The perturbation is far inside its budget ({fit.budget}): its RMS is {rms / fit.element_bound:.0%} of "
            "that of the noise control, so its rates may understate the model's vulnerability. "
            f"Try raising 'passes' above {max_pass_count:,}."
        )
