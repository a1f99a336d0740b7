"""The temporal band-pass and joint-mean filter."""

import math

import pytest
import torch

from feint.skeleton.filters import filter_band_and_joint_mean


def make_cosine(cycles):
    return torch.cos(2 * math.pi * cycles * torch.arange(60) / 60).view(1, 1, 60, 1, 1)


@pytest.mark.parametrize(
    ("cycles", "gain"), [(0, 0.3 + math.exp(-3.125)), (5, 1.3), (7, 0.3 + math.exp(-0.5)), (20, 0.3)]
)
def test_filter_gain_is_a_gaussian_around_one_cycle_per_12_frames(cycles, gain):
    mask = torch.ones(1, 1, 60, 1, 1, dtype=torch.bool)
    torch.testing.assert_close(
        filter_band_and_joint_mean(make_cosine(cycles), mask, joint_mean_weight=0),
        gain * make_cosine(cycles),
        atol=1e-4,
        rtol=0,
    )


def test_filter_adds_the_mean_of_each_persons_unmasked_joints():
    direction = torch.tensor([[1.0, 10], [3, 30], [99, 20]]).view(1, 1, 1, 3, 2)
    filtered = filter_band_and_joint_mean(direction, direction < 99, cycles=0, joint_mean_weight=2)
    assert filtered[0, 0, 0, :2].tolist() == [[5, 50], [7, 70]]
