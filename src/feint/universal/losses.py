"""Per-sample loss terms on (N, classes) logits. A target is a group of one or more classes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from feint.core.tensor_ops import gather_class_scores, get_largest_other_score


def cross_entropy(logits: Tensor, classes: Tensor) -> Tensor:
    """Return the (N,) negative log-probability of each sample's class in the (N,) `classes`."""
    return -gather_class_scores(logits.log_softmax(1), classes)


def target_cross_entropy(logits: Tensor, target: Sequence[int]) -> Tensor:
    """Return the (N,) negative logarithm of the total probability of the `target` classes."""
    return -logits.log_softmax(1)[:, _to_index_tensor(target, logits.device)].logsumexp(1)


def logit_margin(logits: Tensor, classes: Tensor, detach_competitor: bool = False) -> Tensor:
    """Return the logit of each sample's class minus the largest other logit: the untargeted margin loss.

    Args:
        logits: Shape (N, classes).
        classes: Class indices of shape (N,).
        detach_competitor: Pass no gradient through the largest other logit.

    Returns:
        Shape (N,). Negative where the prediction differs from `classes`.
    """
    class_logits = gather_class_scores(logits, classes)
    return class_logits - get_largest_other_score(logits.detach() if detach_competitor else logits, classes)


def target_logit_margin(logits: Tensor, target: Sequence[int], detach_competitor: bool = False) -> Tensor:
    """Return the largest logit outside `target` minus the largest inside it: the targeted margin loss.

    Args:
        logits: Shape (N, classes).
        target: The target class indices, the same for every sample.
        detach_competitor: Pass no gradient through the largest logit outside `target`.

    Returns:
        Shape (N,). Negative where the prediction is in `target`.
    """
    columns = _to_index_tensor(target, logits.device)
    competitors = (logits.detach() if detach_competitor else logits).index_fill(1, columns, -torch.inf)
    return competitors.amax(1) - logits[:, columns].amax(1)


def is_in_group(classes: Tensor, group: Sequence[int]) -> Tensor:
    """Return the boolean mask of the elements of `classes` that are in `group`."""
    return torch.isin(classes, _to_index_tensor(group, classes.device))


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where `mask` is true, or 0 if it is all false."""
    return (values * mask).sum() / mask.sum().clamp_min(1)


def _to_index_tensor(classes: Sequence[int], device: torch.device) -> Tensor:
    """Copy `classes` to `device` without synchronizing with a GPU."""
    return torch.tensor(classes, dtype=torch.long).to(device, non_blocking=True)
