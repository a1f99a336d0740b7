"""Synthetic inputs for the data-free methods, built from a domain's shape and statistics."""

import torch
import torch.nn.functional as F
from torch import Tensor

from feint.core.domain import Domain
from feint.runtime.rng import PerSampleRNG

MAX_CUT_COUNT = 12


def sample_mean_inputs(domain: Domain, rng: PerSampleRNG) -> Tensor:
    """Return the mean input, which is zero after mean subtraction, once for each sample of `rng`."""
    return domain.get_input_statistics()[0].to(rng.device, non_blocking=True).expand(len(rng), *domain.shape)


def sample_gaussian_inputs(domain: Domain, rng: PerSampleRNG) -> Tensor:
    """Sample GD-UAP's range prior: noise with the input statistics, blurred with probability 0.5, then augmented."""
    noise = domain.to_nchw(rng.sample_normal(*domain.shape))
    noise = blur_nchw(noise, domain).where(rng.sample_bernoulli(0.5, 1, 1, 1), noise)
    return domain.augment_inputs(_denormalize_inputs(domain, domain.from_nchw(noise)), rng)


def sample_jigsaw_inputs(domain: Domain, rng: PerSampleRNG) -> Tensor:
    """Sample jigsaw patterns: random cuts along both axes, a uniform random color for each cell, then a blur."""
    channels, *sizes = domain.to_nchw(torch.empty(1, *domain.shape)).shape[1:]
    cell_indices = []
    for size in sizes:
        cuts = rng.sample_integers(size, MAX_CUT_COUNT, 1)
        is_used = torch.arange(MAX_CUT_COUNT, device=cuts.device)[:, None] <= rng.sample_integers(MAX_CUT_COUNT, 1, 1)
        cell_indices.append(((torch.arange(size, device=cuts.device) >= cuts) & is_used).sum(1))
    index = (cell_indices[0][:, :, None] * (MAX_CUT_COUNT + 1) + cell_indices[1][:, None]).flatten(1)
    colors = rng.sample_uniform(-2, 2, channels, (MAX_CUT_COUNT + 1) ** 2)
    nchw = colors.gather(2, index[:, None].expand(-1, channels, -1)).unflatten(2, sizes)
    return _denormalize_inputs(domain, domain.from_nchw(blur_nchw(blur_nchw(nchw, domain), domain)))


def make_ring_texture(domain: Domain) -> Tensor:
    """Return PD-UA's (1, *shape) texture in [-1, 1]: tiled concentric rings, shifted in phase between channels."""
    channels, height, width = domain.to_nchw(torch.empty(1, *domain.shape)).shape[1:]
    rows, columns = (torch.arange(size) % 56 - 27.5 for size in (height, width))
    radius = torch.hypot(rows[:, None], columns)
    return domain.from_nchw((2 * torch.pi * (radius / 14 + torch.arange(channels)[:, None, None] / 3)).cos()[None])


def blur_nchw(nchw: Tensor, domain: Domain) -> Tensor:
    """Apply a 3-tap Gaussian blur with sigma 1 along each axis whose `domain.nchw_stride` exceeds 1."""
    for axis, stride in zip((2, 3), domain.nchw_stride, strict=True):
        if stride > 1:
            padded = F.pad(nchw, (0, 0, 1, 1) if axis == 2 else (1, 1, 0, 0), mode="replicate")
            before, after = (padded.narrow(axis, start, nchw.shape[axis]) for start in (0, 2))
            nchw = 0.452 * nchw + 0.274 * (before + after)
    return nchw


def _denormalize_inputs(domain: Domain, normalized: Tensor) -> Tensor:
    mean, std = (statistic.to(normalized, non_blocking=True) for statistic in domain.get_input_statistics())
    return domain.apply_perturbation(mean, std * normalized)
