"""The loop that all iterative attacks use: it splits the inputs into batches and runs the recipe on each."""

import math
from abc import abstractmethod

import torch
from pydantic import Field
from torch import Tensor

from feint.attacks.base import MIN_SHARD_SIZE, Attack, AttackResult, split_into_chunks
from feint.attacks.state import EarlyStop, Recipe, Run, StepRule
from feint.core.budget import Budget
from feint.core.criterion import Criterion
from feint.models.inference import InferenceModel, Model, get_classifier, optimize_for_inference
from feint.progress import track_progress
from feint.runtime.device import Precision
from feint.runtime.rng import fork_seeded_rng

MIN_BATCH_SIZE = 32


class IterativeAttack(Attack):
    """Base class of attacks that take projected gradient steps. A subclass implements `recipe`."""

    steps: int = Field(default=200, ge=0)
    """The number of steps; with early stopping, the maximum number."""
    step_size: float = Field(default=0.25, gt=0)
    """The length of a step, as a fraction of the budget."""
    rule: StepRule = "sign"
    """How the direction is normalized. `sign`: to its sign (under L2, its unit vector). `n1`: by its mean absolute
    value. `raw`: not at all."""
    early_stop: EarlyStop = "never"
    """`sample` stops each sample once the attack on the surrogate succeeds. `batch` stops a batch once it succeeds on
    all of its samples. `never` runs every step."""
    early_stop_batch_size: int = Field(default=32, ge=1)
    """Under `early_stop="batch"`, the number of consecutive samples, in input order, that stop together."""
    precision: Precision = "auto"
    """The precision of the surrogate's passes. `auto` uses bfloat16 where it is faster; `float32` never does."""

    @abstractmethod
    def recipe(self, run: Run) -> Recipe:
        """Return the components of a step. Called once per batch, so they may hold state between its steps.

        Args:
            run: The state of the batch, which the components may capture.
        """

    def get_precision(self) -> Precision:
        return self.precision

    def estimate_gradient_passes(self, member_count: int) -> int:
        return self.steps * member_count

    def get_shard_size(self) -> int:
        if self.early_stop != "batch":
            return super().get_shard_size()
        return math.ceil(MIN_SHARD_SIZE / self.early_stop_batch_size) * self.early_stop_batch_size

    def perturb_inputs(self, models: list[Model], x: Tensor, criterion: Criterion, budget: Budget) -> AttackResult:
        surrogates = [optimize_for_inference(model, x, self.precision) for model in models]
        float32_models = (
            [optimize_for_inference(get_classifier(model), x, "float32") for model in models]
            if self.early_stop != "never"
            else []
        )
        adversarial = torch.empty_like(x)
        pass_count = zero_gradient_count = completed_count = 0
        with track_progress(type(self).__name__, len(x)) as update_progress, fork_seeded_rng(self.seed, "model"):
            for indices in self._split_into_batches(surrogates[0], x):
                batch_criterion = criterion[indices.to(criterion.classes.device)]
                run = Run(self, surrogates, x[indices], batch_criterion, budget, float32_models)
                for step_count in run.iterate_steps():
                    update_progress(completed_count + len(indices) * step_count / self.steps)
                adversarial[indices] = run.x.to(x.device)
                pass_count += run.gradient_pass_count * len(indices)
                zero_gradient_count += int((~run.has_gradient).sum()) if run.gradient_pass_count else 0
                completed_count += len(indices)
        return AttackResult(adversarial, pass_count / len(x), zero_gradient_count)

    def _split_into_batches(self, model: InferenceModel, x: Tensor) -> tuple[Tensor, ...]:
        """Return the sample indices of each batch. The device affects them only where they cannot affect the result."""
        if self.early_stop == "batch":
            return torch.arange(len(x), device=x.device).split(self.early_stop_batch_size)
        # Group the samples by subject count, so that a batch without a second person can skip that person.
        masks = (self.get_perturbation_mask(model.domain, chunk) for chunk in split_into_chunks(x))
        subject_counts = torch.cat([model.domain.count_subjects(mask) for mask in masks])
        groups = [(subject_counts == count).nonzero().flatten() for count in subject_counts.unique()]
        return tuple(batch for group in groups for batch in group.split(max(MIN_BATCH_SIZE, model.chunk_size)))
