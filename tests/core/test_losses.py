"""The losses that attacks maximize."""

import math

import pytest
import torch

from feint.core.criterion import Criterion
from feint.core.losses import attack_margin


def test_attack_margin_is_the_log_odds():
    logits = torch.tensor([[0.5, 0.3, 0.2]]).log()
    assert attack_margin(logits, Criterion(torch.tensor([1]))).item() == pytest.approx(math.log(0.7 / 0.3))
    assert attack_margin(logits, Criterion(torch.tensor([2]), targeted=True)).item() == pytest.approx(
        math.log(0.2 / 0.8)
    )
