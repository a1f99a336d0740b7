"""Random transforms of clips."""

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

from feint.runtime.rng import PerSampleRNG
from feint.skeleton import transforms


def test_crop_in_time_is_linear_interpolation_with_half_pixel_centers():
    x = torch.randn(1, 3, 60, 2, 1)
    expected = F.interpolate(x[:, :, 2:59, :, 0], (60, 2), mode="bilinear")
    torch.testing.assert_close(
        transforms.crop_in_time(x, torch.tensor([2.0]), torch.tensor([57.0]))[..., 0], expected, atol=1e-4, rtol=0
    )


def test_diversify_applies_exactly_one_of_shear_and_corruption() -> None:
    x = torch.eye(3).repeat(1, 8)[None, :, None, :, None].expand(400, 3, 4, 24, 1)  # static, so the crop has no effect
    output = transforms.diversify_clips(x, PerSampleRNG(0, range(400)))
    is_joint_unchanged = ((output - x).abs() < 1e-5).all(1)[:, 0, :, 0]
    has_unit_diagonal = (((output * x).sum(1) - 1).abs() < 1e-5).flatten(1).all(1)
    is_sheared = has_unit_diagonal & ~is_joint_unchanged.any(1)
    is_corrupted = ~has_unit_diagonal & (is_joint_unchanged.sum(1) >= 24 - 14)
    assert (is_sheared ^ is_corrupted).all()
    assert 160 < is_sheared.sum() < 240


@pytest.mark.parametrize("frame_count", [301, 100_000])
def test_crop_in_time_and_its_gradient_are_linear_interpolation_on_long_clips(frame_count: int) -> None:
    x = torch.randn(2, 3, frame_count, 2, 1, requires_grad=True)
    starts, lengths = [5, 0], [frame_count * 4 // 5, frame_count]
    crops = [clip[None, :, s : s + n, :, 0].double() for clip, s, n in zip(x, starts, lengths, strict=True)]
    expected = torch.cat([F.interpolate(crop, (frame_count, 2), mode="bilinear") for crop in crops]).float()
    actual = transforms.crop_in_time(x, torch.tensor(starts).float(), torch.tensor(lengths).float())[..., 0]
    torch.testing.assert_close(actual, expected)
    probe = torch.randn_like(expected)
    torch.testing.assert_close(torch.autograd.grad(actual, x, probe), torch.autograd.grad(expected, x, probe))


def test_crop_in_time_is_the_same_on_other_devices(monkeypatch: pytest.MonkeyPatch) -> None:
    arguments = torch.randn(2, 3, 400, 4, 2), torch.tensor([3.5, 0.0]), torch.tensor([350.0, 399.0])
    expected = transforms.crop_in_time(*arguments)
    monkeypatch.setattr(Tensor, "is_cpu", False)
    assert torch.equal(transforms.crop_in_time(*arguments), expected)
