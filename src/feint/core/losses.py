"""Losses on logits that attacks maximize, one value for each sample."""

import torch
from torch import Tensor

from feint.core.criterion import Criterion


def attack_cross_entropy(logits: Tensor, criterion: Criterion) -> Tensor:
    """Return the cross-entropy of each sample's label or, if targeted, the negative cross-entropy of its target.

    Args:
        logits: (..., N, classes) logits.
        criterion: The criterion of the N samples.

    Returns:
        (..., N) values to maximize.
    """
    return criterion.select_signed_score(logits.log_softmax(-1))


def attack_margin(logits: Tensor, criterion: Criterion) -> Tensor:
    """Return the log-odds that `criterion` is met. Unlike the cross-entropy, it never saturates on a confident model.

    Args:
        logits: (..., N, classes) logits.
        criterion: The criterion of the N samples.

    Returns:
        (..., N) values to maximize: log(p / (1 - p)) for a target of probability p, or its negative for a label.
    """
    other_logits = logits.scatter(-1, criterion.classes.expand(logits.shape[:-1]).unsqueeze(-1), -torch.inf)
    return criterion.select_signed_score(logits - other_logits.logsumexp(-1, keepdim=True))
