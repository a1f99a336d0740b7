"""Fast configurations of every attack, and reference implementations of a step."""

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

import feint
from feint import registry
from feint.loading.methods import make_attack

Clips = tuple[Tensor, Tensor]

EPS = 0.04
BUDGET = feint.Linf(EPS)
QUICK_OPTIONS = {"mig": {"scales": 3}, "ba": {"epochs": 2, "draws": 2}}

every_attack = pytest.mark.parametrize("name", registry.ATTACKS)


def make_quick_attack(name, model, train, **options):
    """Return the attack `name` with few steps, fitted to `model`. The noise control ignores `options`."""
    options = {} if name == "noise" else {"steps": 4} | QUICK_OPTIONS.get(name, {}) | options
    return make_attack(name, options).fit(model, train)


def compute_gradient(function, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(function(x).sum(), x)[0]


def compute_loss_gradient(model, x, y):
    return compute_gradient(lambda x: F.cross_entropy(model(x), y, reduction="none"), x)


def normalize_n1(gradient):
    return gradient / gradient.abs().mean((1, 2, 3, 4), keepdim=True)


def normalize_n2(gradient):
    return gradient / gradient.square().sum((1, 2, 3, 4), keepdim=True).sqrt()


def take_sign_step(x, clean, direction):
    return (x + EPS / 4 * direction.sign()).clamp(clean - EPS, clean + EPS)


def assert_mostly_close(actual, expected):
    """Allow 0.2% of the elements to differ, since rounding can flip the sign of a tiny gradient."""
    assert ((actual - expected).abs() > 1e-5).float().mean() < 0.002
