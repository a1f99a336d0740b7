"""Random targets."""

import torch

import feint


def test_random_targets_are_uniform_over_the_other_classes():
    x, y = torch.randn(700, 4), torch.zeros(700, dtype=torch.long)
    counts = feint.random_targets(x, y, 8).bincount()
    assert counts[0] == 0
    assert counts[1:].min() > 70
