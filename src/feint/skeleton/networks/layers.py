"""Layers that several networks share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from feint.models.fusion import as_affine, fuse_batch_norm
from feint.skeleton.networks import spectral


class BlockSize(NamedTuple):
    """The channels and temporal stride of a block. The first block has no skip connection around it."""

    in_channels: int
    out_channels: int
    stride: int
    is_first: bool = False


class Conv(nn.Module):
    """A convolution on (batch, time, joint, channel), followed by a batch norm.

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        kernel: The size along time, or along (time, joint).
        stride: The stride along time.
        dilation: The dilation along time.
        groups: The number of channel groups.
        norm: Whether to apply the batch norm.
        pad: Whether to zero-pad, so that stride 1 preserves the size.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int | tuple[int, int] = 1,
        stride: int = 1,
        *,
        dilation: int = 1,
        groups: int = 1,
        norm: bool = True,
        pad: bool = True,
    ) -> None:
        super().__init__()
        height, width = (kernel, 1) if isinstance(kernel, int) else kernel
        padding = (dilation * (height // 2), width // 2) if pad else (0, 0)
        self.conv = nn.Conv2d(in_channels, out_channels, (height, width), (stride, 1), padding, (dilation, 1), groups)
        self.norm = nn.BatchNorm2d(out_channels) if norm else None
        self.gain: Tensor | None = None
        self.spectra: dict[spectral.Tiling, Tensor] | None = None
        """After fusion, the cached spectrum of the weights for each tiling."""

    def forward(self, x: Tensor, offset: Tensor | None = None) -> Tensor:
        """Convolve `x`, add `offset`, a bias that may differ between joints, and normalize."""
        if tiling := spectral.select_tiling(self.conv, x):
            x = spectral.apply_convolution(self.conv, x, tiling, self._get_spectrum(tiling))
        else:
            x = self.conv(x.contiguous().permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        if offset is not None:
            x = x + (offset if self.gain is None else offset * self.gain).to(x.dtype)
        return self.normalize(x)

    def normalize(self, x: Tensor) -> Tensor:
        """Apply the batch norm to the convolution's output, unless it has been fused."""
        return x if self.norm is None else self.norm(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

    def fuse_norms(self) -> None:
        """Fuse the batch norm into the convolution, and enable the spectrum cache."""
        if self.norm is not None:
            self.gain, self.norm = fuse_batch_norm(self.conv, self.norm), None
        self.spectra = {}

    def _get_spectrum(self, tiling: spectral.Tiling) -> Tensor:
        if self.spectra is None:
            return spectral.compute_spectrum(self.conv, tiling)
        if tiling not in self.spectra:
            with torch.inference_mode(False):  # autograd cannot save an inference tensor
                self.spectra[tiling] = spectral.compute_spectrum(self.conv, tiling)
        return self.spectra[tiling]


class Norm(nn.BatchNorm2d):
    """A channels-last batch norm that follows no convolution."""

    gain_and_shift: tuple[Tensor, Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.gain_and_shift is None:
            return super().forward(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        gain, shift = self.gain_and_shift
        return torch.addcmul(shift.to(x.dtype), x, gain.to(x.dtype))

    def fuse_norms(self) -> None:
        """Replace the norm by one multiply-add, whose gradient is far cheaper."""
        self.gain_and_shift = as_affine(self)


class InputNorm(nn.Module):
    """A float32 batch norm over time for each coordinate. With `person_count` 1, all persons share statistics."""

    def __init__(self, person_count: int, joint_count: int, channel_count: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(person_count * joint_count * channel_count)

    def forward(self, x: Tensor) -> Tensor:
        """Map (N, C, T, V, P) to (N, P, T, V, C)."""
        batch_size, _, frame_count, joint_count, person_count = x.shape
        rows = x.permute(0, 2, 4, 3, 1).reshape(-1, self.norm.num_features)
        return self.norm(rows).view(batch_size, frame_count, person_count, joint_count, -1).transpose(1, 2)


class MultiScaleTemporal(nn.Module):
    """Parallel dilated convolutions, a max-pool and a pointwise branch, whose first layers are one convolution."""

    def __init__(self, in_channels: int, out_channels: int, kernel: int, dilations: Sequence[int], stride: int) -> None:
        super().__init__()
        self.branch_channels = out_channels // (len(dilations) + 2)
        self.stride = stride
        self.entry = Conv(in_channels, out_channels)
        self.dilated = nn.ModuleList(
            Conv(self.branch_channels, self.branch_channels, kernel, stride, dilation=dilation)
            for dilation in dilations
        )
        self.pool_norm = Norm(self.branch_channels)

    def forward(self, x: Tensor) -> Tensor:
        *entries, pool_input, pointwise = self.entry(x).split(self.branch_channels, dim=-1)
        branches = [conv(entry.contiguous().relu()) for conv, entry in zip(self.dilated, entries, strict=True)]
        pooled = F.max_pool2d(pool_input.contiguous().relu().permute(0, 3, 1, 2), (3, 1), (self.stride, 1), (1, 0))
        branches.append(self.pool_norm(pooled.permute(0, 2, 3, 1)))
        if self.training and pooled.requires_grad:
            for branch in branches:  # a batch norm is several times slower on a slice of a gradient than on a copy
                branch.register_hook(Tensor.contiguous)
        return torch.cat([*branches, pointwise[:, :: self.stride]], dim=-1)


def make_skip_connection(in_channels: int, out_channels: int, stride: int = 1, kernel: int = 1) -> nn.Module:
    """Return the identity if the shape is unchanged, and otherwise a convolution."""
    return (
        nn.Identity() if (in_channels, stride) == (out_channels, 1) else Conv(in_channels, out_channels, kernel, stride)
    )


def mix_joints(mixers: Tensor, x: Tensor) -> Tensor:
    """Apply (..., destination, partition, source) matrices to every frame, giving (partition, channel) channels."""
    mixed = mixers.to(x.dtype).flatten(-3, -2).unsqueeze(-3) @ x
    return mixed.view(*x.shape[:2], mixers.shape[-3], -1)


def scale_channels(channels: int, width: float, multiple: int) -> int:
    """Return `channels * width`, rounded to a positive multiple of `multiple`."""
    return max(round(channels * width / multiple), 1) * multiple


def make_sinusoidal_encoding(positions: Tensor, channels: int) -> Tensor:
    """Return the transformer's positional encoding, (positions, channels), with sines and cosines alternating."""
    angles = positions[:, None] * torch.exp(torch.arange(0, channels, 2) * -math.log(10000.0) / channels)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


def init_kaiming(root: nn.Module) -> None:
    """Give every convolution in `root` Kaiming-normal weights and zero biases."""
    for module in root.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out")
            nn.init.zeros_(module.get_parameter("bias"))


def init_near_zero(layer: Conv) -> None:
    """Set the norm's gain to almost zero, so that a deep network first learns through its skip connections."""
    nn.init.constant_(layer.get_parameter("norm.weight"), 1e-6)
