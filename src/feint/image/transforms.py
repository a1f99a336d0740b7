"""Transforms of image batches of shape (N, 3, height, width)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from feint.core.tensor_ops import reshape_per_sample
from feint.runtime.rng import PerSampleRNG

MAX_JITTER_FRACTION = 1 / 14  # of the image width


def augment_images(x: Tensor, rng: PerSampleRNG) -> Tensor:
    """Flip, zoom by 0.75 to 1.5, rotate by up to 10 degrees, translate, jitter colors, and convert 10% to gray."""
    angle, zoom, flip = rng.sample_uniform(-10, 10).deg2rad(), rng.sample_uniform(0.75, 1.5), rng.sample_signs()
    linear = torch.stack([flip * angle.cos(), -angle.sin(), flip * angle.sin(), angle.cos()], 1) / zoom[:, None]
    x = _warp_affine(x, linear.view(-1, 2, 2), rng.sample_uniform(-0.1, 0.1, 2), "reflection")
    x = x * rng.sample_uniform(0.9, 1.1, 3, 1, 1) + rng.sample_uniform(-0.05, 0.05, 3, 1, 1)
    return x.where(rng.sample_bernoulli(0.9, 1, 1, 1), x.mean(1, keepdim=True)).clamp(0, 1)


def diversify_images(x: Tensor, rng: PerSampleRNG) -> Tensor:
    """Apply DIM's transform: shrink by up to 10%, and pad with zeros at a random offset."""
    grid_scale = 1 / rng.sample_uniform(0.9, 1)
    linear = grid_scale[:, None, None] * torch.eye(2, device=x.device)
    return _warp_affine(x, linear, rng.sample_uniform(-1, 1, 2) * (grid_scale[:, None] - 1), "zeros")


def rotate_right_angle(x: Tensor, rng: PerSampleRNG) -> Tensor:
    """Rotate each square image by 90, 180 or 270 degrees, at random."""
    choice = reshape_per_sample(rng.sample_integers(3), x)
    return x.rot90(1, (2, 3)).where(choice == 0, x.rot90(2, (2, 3)).where(choice == 1, x.rot90(3, (2, 3))))


def jitter_images(x: Tensor) -> Tensor:
    """Roll each image by up to `MAX_JITTER_FRACTION` of its width and flip it at random, using the global RNG."""
    max_offset = round(MAX_JITTER_FRACTION * x.shape[-1])
    shifted = [image.roll(torch.randint(-max_offset, max_offset + 1, (2,)).tolist(), (1, 2)) for image in x]
    return torch.stack([image.flip(2) if torch.rand(()) < 0.5 else image for image in shifted])


def average_tiles(image: Tensor, tile_count: int) -> Tensor:
    """Replace each tile of a (1, channels, size, size) image by the mean of its `tile_count` x `tile_count` tiles."""
    size = image.shape[-1]
    tile_size = math.ceil(size / tile_count)
    padded = F.pad(image, (0, tile_count * tile_size - size) * 2)
    tiles = padded.reshape(1, -1, tile_count, tile_size, tile_count, tile_size)
    return tiles.mean((2, 4)).repeat(1, 1, tile_count, tile_count)[..., :size, :size].contiguous()


def _warp_affine(x: Tensor, linear: Tensor, translation: Tensor, padding_mode: str) -> Tensor:
    grid = F.affine_grid(torch.cat([linear, translation[:, :, None]], 2), list(x.shape), align_corners=False)
    return F.grid_sample(x, grid, padding_mode=padding_mode, align_corners=False)
