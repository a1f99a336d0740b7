"""Clips and a linear model on which to measure the spectrum of a perturbation."""

import math

import torch
from torch import nn

import feint
from feint.skeleton.layout import NTU

DOMAIN, BUDGET = feint.SkeletonDomain(layout=NTU), feint.Linf(0.05)
CLIPS = 1 + 0.01 * torch.randn(6, *DOMAIN.shape, generator=torch.Generator().manual_seed(0))
LABELS = torch.zeros(6, dtype=torch.long)


def measure_band_energy_fraction(cycles, delta):
    energy = torch.fft.rfft(delta, dim=-3).abs().square().movedim(-3, 0).flatten(1).sum(1)
    return energy[cycles - 2 : cycles + 3].sum() / energy.sum()


def make_linear_model():
    """Return a model whose gradient is white noise, so that any structure in a perturbation is due to the attack."""
    module = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(DOMAIN.shape), 2))
    module[1].weight.data = 0.01 * torch.randn(module[1].weight.shape, generator=torch.Generator().manual_seed(1))
    return feint.Classifier(module, DOMAIN)
