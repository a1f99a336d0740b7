"""Predictions and result records with known counts."""

import torch

from feint.evaluation.metrics import Predictions
from feint.evaluation.results import ResultRecord


def make_predictions(labels, clean, perturbed, targets=None):
    return Predictions(
        *map(torch.tensor, (labels, clean, perturbed, clean)),
        None if targets is None else torch.tensor(targets)[:, None],
    )


def make_record(success_count, relation="black-box", noise=0, attack="a", **metadata):
    zeros = torch.zeros(40, dtype=torch.long)
    actual = Predictions(zeros, zeros, (torch.arange(40) < success_count).long(), (torch.arange(40) < noise).long())
    return ResultRecord("attack", attack, "s", "v", relation, "linf", 0.1, metadata=metadata, predictions=actual)
