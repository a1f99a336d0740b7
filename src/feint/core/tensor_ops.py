"""Per-sample tensor operations."""

from collections.abc import Iterable

import torch
from torch import Tensor


def concatenate_batches(batches: Iterable[Tensor], max_row_count: int) -> Tensor:
    """Concatenate `batches` into a preallocated tensor of at most `max_row_count` rows.

    Unlike `torch.cat`, this frees each batch at once. Retained batches would fragment the heap.
    """
    output, row_count = torch.empty(0), 0
    for batch in batches:
        output = output if row_count else batch.new_empty(max_row_count, *batch.shape[1:])
        output[row_count : row_count + len(batch)] = batch
        row_count += len(batch)
    return output[:row_count]


def gather_class_scores(scores: Tensor, classes: Tensor) -> Tensor:
    """Return the (..., N) scores of the (N,) `classes`, from (..., N, classes) `scores`."""
    return scores.gather(-1, classes.expand(scores.shape[:-1]).unsqueeze(-1)).squeeze(-1)


def get_largest_other_score(scores: Tensor, classes: Tensor) -> Tensor:
    """Return the (N,) maxima of (N, classes) `scores`, excluding each sample's class in the (N,) `classes`."""
    return scores.scatter(-1, classes.unsqueeze(-1), -torch.inf).amax(-1)


def reshape_per_sample(values: Tensor, like: Tensor) -> Tensor:
    """Reshape (N,) `values` to (N, 1, ..., 1), so that they broadcast against `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def normalize_mean_abs(gradient: Tensor, element_counts: Tensor | int | None = None) -> Tensor:
    """Divide each sample by its mean absolute value ("n1").

    Args:
        gradient: (N, *shape) values.
        element_counts: The divisor of the mean, for all samples or for each; by default, the size of a sample.
    """
    means = gradient.abs().flatten(1).mean(1)
    if element_counts is not None:
        means = means * (gradient.shape[1:].numel() / element_counts)
    return gradient / reshape_per_sample(means.clamp_min(1e-37), gradient)


def normalize_l2(gradient: Tensor) -> Tensor:
    """Divide each sample by its L2 norm ("n2")."""
    gradient = normalize_mean_abs(gradient)  # the squares of a confident model's gradient would underflow
    return gradient / reshape_per_sample(gradient.flatten(1).norm(dim=1).clamp_min(1e-12), gradient)


def add_within_bound(clean: Tensor, delta: Tensor | float) -> Tensor:
    """Return `clean + delta` in float32, rounded so that no element changes by more than its `abs(delta)`."""
    clean_float64 = clean.double()
    perturbed = (clean_float64 + delta).float()
    limit = delta.abs() if isinstance(delta, Tensor) else abs(delta)
    return perturbed.where(perturbed.double().sub_(clean_float64).abs_() <= limit, perturbed.nextafter(clean))
