"""One victim's predictions on one set of perturbed inputs, and every rate that follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from feint.core.criterion import NO_PREDICTION
from feint.core.dataset import UNLABELED
from feint.evaluation.proportion import Proportion


@dataclass(frozen=True)
class Predictions:
    """Class indices of shape (N,), from which all rates are computed. Indexing selects samples.

    Attributes:
        labels: The true classes; negative for unlabeled samples.
        clean: The victim's predictions on the clean inputs; negative where its logits are not finite.
        perturbed: The same on the perturbed inputs.
        noisy: The same under random noise of the same budget.
        targets: For a targeted attack, the (N, K) classes that count as each sample's target.
    """

    labels: Tensor
    clean: Tensor
    perturbed: Tensor
    noisy: Tensor
    targets: Tensor | None = None

    def __getitem__(self, indices: Tensor) -> Self:
        return replace(self, **{name: value[indices] for name, value in vars(self).items() if value is not None})

    @property
    def reference_labels(self) -> Tensor:
        """The labels, with the clean prediction in place of a missing one."""
        return self.labels.where(self.labels != UNLABELED, self.clean)

    @property
    def is_eligible(self) -> Tensor:
        """The mask of all samples but those of the target's own class."""
        if self.targets is None:
            return torch.ones_like(self.clean, dtype=torch.bool)
        return ~self._is_target(self.reference_labels)

    @property
    def is_counted(self) -> Tensor:
        """The mask of eligible samples that the victim classifies correctly: the denominator of `success`."""
        return self.is_eligible & (self.clean == self.reference_labels) & (self.clean != NO_PREDICTION)

    @property
    def is_successful(self) -> Tensor:
        """The mask of perturbed samples that are misclassified or, with a target, classified as it."""
        is_met = self.perturbed != self.reference_labels if self.targets is None else self._is_target(self.perturbed)
        return is_met & (self.perturbed != NO_PREDICTION) & (self.reference_labels != NO_PREDICTION)

    @property
    def is_non_finite(self) -> Tensor:
        """The mask of samples with NaN or infinite logits, clean or perturbed. They never count as successes."""
        return (self.clean == NO_PREDICTION) | (self.perturbed == NO_PREDICTION)

    @property
    def is_changed(self) -> Tensor:
        """The mask of samples whose prediction the perturbation changed."""
        return (self.perturbed != self.clean) & ~self.is_non_finite

    @property
    def success(self) -> Proportion:
        """The attack success rate, among the samples that the victim classifies correctly when clean."""
        return Proportion.from_mask(self.is_successful, self.is_counted)

    @property
    def raw_success(self) -> Proportion:
        """The rate that most papers report, which includes the victim's clean errors. With a target, this is tFR."""
        return Proportion.from_mask(self.is_successful, self.is_eligible)

    @property
    def ntfr(self) -> Proportion:
        """The non-targeted fooling rate: the fraction of predictions that changed."""
        return Proportion.from_mask(self.is_changed)

    @property
    def fooling_rate(self) -> Proportion:
        """The primary metric of a universal perturbation: tFR with a target, and otherwise ntFR."""
        return self.ntfr if self.targets is None else self.raw_success

    @property
    def clean_error(self) -> Proportion:
        """The victim's error rate on the labeled clean samples."""
        return Proportion.from_mask(self.clean != self.labels, self.labels != UNLABELED)

    @property
    def control(self) -> Self:
        """The same predictions, with random noise of the same budget in place of the attack."""
        return replace(self, perturbed=self.noisy)

    def split_groups(self, source_classes: Sequence[int]) -> dict[str, Self]:
        """Split into the samples of `source_classes` ("chosen") and the others ("spared"); without any, "all"."""
        if not source_classes:
            return {"all": self}
        is_source = torch.isin(self.reference_labels, torch.tensor(source_classes))
        return {"chosen": self[is_source], "spared": self[~is_source]}

    def _is_target(self, classes: Tensor) -> Tensor:
        assert self.targets is not None
        return (classes[:, None] == self.targets).any(1)


def make_target_table(target: Tensor | Sequence[int] | int | None, sample_count: int) -> Tensor | None:
    """Convert one class, a group of classes, or a tensor with one class for each sample to `Predictions.targets`."""
    if isinstance(target, Tensor):
        return target.cpu().reshape(-1, 1).expand(sample_count, 1)
    group = [target] if isinstance(target, int) else list(target or ())
    return torch.tensor(group).expand(sample_count, -1) if group else None
