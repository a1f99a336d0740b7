"""The success criterion of an attack: misclassification, or prediction of a target class."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from feint.core.tensor_ops import gather_class_scores
from feint.errors import FeintError
from feint.runtime.rng import PerSampleRNG, derive_seed, hash_samples

NO_PREDICTION = -2  # distinct from UNLABELED, so that it never equals a label


@dataclass(frozen=True)
class Criterion:
    """The success criterion of N samples. Indexing it with a slice, indices or a boolean mask selects samples."""

    classes: Tensor
    """(N,) int64 class indices: the targets if `targeted`, and otherwise the true labels."""
    targeted: bool = False
    """Whether success means predicting `classes`. Otherwise it means predicting any other class."""

    @classmethod
    def from_labels(cls, labels: Tensor, target: Tensor | int | None, class_count: int) -> Self:
        """Validate labels and targets, and return their criterion.

        Args:
            labels: (N,) true class indices.
            target: One class index or (N,) class indices; None for an untargeted attack.
            class_count: The number of classes of the model.

        Raises:
            FeintError: A class index is not an integer or is out of range, `target` has the wrong shape, or a
                sample's target equals its label.
        """
        _check_classes(labels, class_count, "labels")
        if target is None:
            return cls(labels.long())
        targets = torch.as_tensor(target, device=labels.device)
        if targets.ndim and targets.shape != labels.shape:
            raise FeintError(
                f"Expected 'target' to be one class or to have shape ({len(labels)},), got {tuple(targets.shape)}."
            )
        _check_classes(targets, class_count, "targets")
        if (conflict_count := int((targets == labels).sum())) > 0:
            raise FeintError(
                f"{conflict_count} samples have their own label as their 'target'. Exclude them from the attack."
            )
        return cls(targets.long().expand_as(labels), targeted=True)

    def __getitem__(self, indices: slice | Tensor) -> Self:
        return type(self)(self.classes[indices], self.targeted)

    def to(self, device: torch.device) -> Self:
        """Return the criterion with `classes` on `device`."""
        return type(self)(self.classes.to(device), self.targeted)

    def select_signed_score(self, scores: Tensor) -> Tensor:
        """Return each sample's score for its class, negated if untargeted, so that the attack maximizes it.

        Args:
            scores: (..., N, classes) logits, probabilities or log-probabilities.

        Returns:
            (..., N) values, which is the shape that a recipe's loss must return.
        """
        class_scores = gather_class_scores(scores, self.classes)
        return class_scores if self.targeted else -class_scores

    def is_met(self, predictions: Tensor) -> Tensor:
        """Return (N,) booleans: whether the attack succeeded on each sample.

        Args:
            predictions: (N,) predicted class indices. `NO_PREDICTION` is never a success.
        """
        return ((predictions == self.classes) == self.targeted) & (predictions != NO_PREDICTION)


def predict_classes(logits: Tensor) -> Tensor:
    """Return the class with the largest logit, or `NO_PREDICTION` where that logit is NaN or infinite."""
    largest, classes = logits.max(-1)
    return classes.where(largest.isfinite(), NO_PREDICTION)


def random_targets(x: Tensor, labels: Tensor, class_count: int, seed: int = 0) -> Tensor:
    """Sample a target for each input, uniformly from the classes other than its label.

    Args:
        x: (N, *shape) inputs. Their values key the RNG, so a sample has the same target in any batch.
        labels: (N,) true class indices.
        class_count: The number of classes, at least 2.
        seed: The random seed.

    Returns:
        (N,) class indices, on the device of `labels`.
    """
    rng = PerSampleRNG(derive_seed(seed, "targets"), hash_samples(x), labels.device)
    offsets = 1 + rng.sample_integers(class_count - 1)
    return (labels + offsets) % class_count


def _check_classes(classes: Tensor, class_count: int, name: str) -> None:
    if classes.is_floating_point():
        raise FeintError(f"Expected the {name} to be integer class indices, got {classes.dtype}.")
    if classes.numel() and not (classes.min() >= 0 and classes.max() < class_count):
        raise FeintError(
            f"Expected the {name} to be among the model's classes, 0 to {class_count - 1}, got {int(classes.min())} to "
            f"{int(classes.max())}. Classes are counted from 0."
        )
