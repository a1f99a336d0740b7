"""A convolution along one axis, computed in the frequency domain with about a third of the multiplications.

On a CPU, these convolutions are compute-bound and dominate the time of ST-GCN, 2s-AGCN, DGNN and STTFormer.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from feint.runtime.device import get_compute_dtype

# The products here run slower than a convolution does, and the input is moved twice.
MIN_FLOP_RATIO = {torch.float32: 1.6, torch.bfloat16: 2.5}
# A transform's cost grows with the square of its length, so a long axis is split into overlapping tiles.
# They cost two more copies, which were measured to be worthwhile only in float32.
MAX_UNTILED_LENGTH, TILE_LENGTH = 80, 25


class Tiling(NamedTuple):
    """How an axis of (N, T, V, C) is tiled. Each tile reads `margin` more positions on either side."""

    axis: int
    tap_count: int
    stride: int
    tile_count: int
    span: int
    margin: int

    @classmethod
    def from_conv(cls, conv: nn.Conv2d, x: Tensor) -> "Tiling":
        """Choose the tiling of `x` along the axis that the kernel of `conv` spans."""
        axis = 1 if conv.kernel_size[1] == 1 else 2
        length, tap_count, stride = x.shape[axis], conv.kernel_size[axis - 1], conv.stride[axis - 1]
        if length <= MAX_UNTILED_LENGTH or x.dtype != torch.float32:
            return cls(axis, tap_count, stride, tile_count=1, span=length, margin=0)
        span = math.ceil(length / math.ceil(length / TILE_LENGTH) / stride) * stride
        return cls(axis, tap_count, stride, math.ceil(length / span), span, margin=tap_count // 2)

    @property
    def window(self) -> int:
        """The number of input positions that a tile reads."""
        return self.span + 2 * self.margin

    @property
    def period(self) -> int:
        """The transform length, at which only padding wraps around."""
        return self.span + self.margin + self.tap_count // 2


class Factors(NamedTuple):
    """A tile's convolution is `output_transform @ ((input_transform @ x) * (kernel_transform @ w))`."""

    input_transform: Tensor
    kernel_transform: Tensor
    output_transform: Tensor


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def compute_factors(tiling: Tiling) -> Factors:
    """Return a real Fourier transform in which each complex product takes three real ones, by Gauss's identity."""
    period = tiling.period | 1  # odd, so only one bin is real
    bins = torch.arange(1, period // 2 + 1, dtype=torch.float64, device="cpu")

    def compute_basis(positions: range) -> tuple[Tensor, Tensor, Tensor]:
        angles = bins[:, None] * bins.new_tensor(positions) * 2 * math.pi / period
        return torch.ones_like(angles[:1]), angles.cos(), angles.sin()

    one, cos, sin = compute_basis(range(-tiling.margin, tiling.span + tiling.margin))
    input_transform = torch.cat([one, cos + sin, cos, sin])
    one, cos, sin = compute_basis(range(tiling.tap_count // 2, tiling.tap_count // 2 - tiling.tap_count, -1))
    kernel_transform = torch.cat([one, cos, sin - cos, cos + sin])
    one, cos, sin = compute_basis(range(0, tiling.span, tiling.stride))
    output_transform = torch.cat([one / 2, cos + sin, sin, -cos]).T * 2 / period
    return Factors(input_transform.float(), kernel_transform.float(), output_transform.float().contiguous())


def select_tiling(conv: nn.Conv2d, x: Tensor) -> Tiling | None:
    """Return the tiling of channels-last `x`, or None if the direct convolution is faster."""
    short_side, tap_count = sorted(conv.kernel_size)
    if (
        tap_count < 3
        or short_side > 1
        or conv.groups > 1
        or conv.dilation != (1, 1)
        or tap_count // 2 not in conv.padding
    ):
        return None
    # On CPUs with bfloat16, PyTorch's float32 convolutions can be four times as fast as its matrix products.
    if not x.is_cpu or x.dtype != get_compute_dtype(x.device):
        return None
    tiling, in_channels, out_channels = Tiling.from_conv(conv, x), conv.in_channels, conv.out_channels
    output_length = math.ceil(tiling.span / tiling.stride)
    spectral_cost = 1.5 * tiling.period * (tiling.window * in_channels + (in_channels + output_length) * out_channels)
    return (
        tiling
        if output_length * tap_count * in_channels * out_channels > MIN_FLOP_RATIO[x.dtype] * spectral_cost
        else None
    )


def compute_spectrum(conv: nn.Conv2d, tiling: Tiling) -> Tensor:
    """Return the weights as (products, inputs, outputs)."""
    by_tap = conv.weight.flatten(2).permute(2, 1, 0)
    return torch.tensordot(compute_factors(tiling).kernel_transform, by_tap.float(), 1).to(conv.weight.dtype)


def apply_convolution(conv: nn.Conv2d, x: Tensor, tiling: Tiling, weights: Tensor) -> Tensor:
    """Apply `conv` to (N, T, V, C), with `weights` from `compute_spectrum`."""
    input_transform, _, output_transform = compute_factors(tiling)
    rows = x.movedim(tiling.axis, 0)
    spectra = (input_transform @ _extract_windows(rows, tiling)).view(len(input_transform), -1, conv.in_channels)
    y = output_transform @ torch.bmm(spectra, weights).flatten(1)
    y = y.view(-1, tiling.tile_count, *rows.shape[1:3], conv.out_channels).movedim(
        (1, 0), (tiling.axis, tiling.axis + 1)
    )
    y = y.contiguous().add_(conv.get_parameter("bias")).flatten(tiling.axis, tiling.axis + 1)
    output_length = math.ceil(len(rows) / tiling.stride)
    return y if output_length == y.shape[tiling.axis] else y.narrow(tiling.axis, 0, output_length).contiguous()


def _extract_windows(rows: Tensor, tiling: Tiling) -> Tensor:
    """Return (position in the window, tile and all other axes)."""
    if tiling.tile_count > 1:
        padding = (tiling.margin, tiling.tile_count * tiling.span + tiling.margin - len(rows))
        positions = torch.arange(tiling.window)[:, None] + tiling.span * torch.arange(tiling.tile_count)
        rows = F.pad(rows, (0,) * 6 + padding).flatten(1).index_select(0, positions.flatten())
    return rows.reshape(tiling.window, -1)
