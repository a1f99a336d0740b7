"""SMART against its equations."""

import pytest
import torch
from support.attacks import BUDGET, EPS, assert_mostly_close, compute_gradient, compute_loss_gradient, normalize_n2

import feint
from feint.attacks import SMART
from feint.attacks.methods.smart import perceptual_loss


def test_smart_steps_by_its_two_unit_gradients_and_stops_at_the_boundary(mlp, clips):
    x, y = clips[0], mlp(clips[0]).argmax(1)
    first = x + EPS * 0.6 * normalize_n2(compute_loss_gradient(mlp, x, y))
    perceptual_gradient = compute_gradient(lambda z: perceptual_loss(z, x, mlp.domain), first)
    second = first + EPS * (
        0.6 * normalize_n2(compute_loss_gradient(mlp, first, y)) - 0.4 * normalize_n2(perceptual_gradient)
    )
    assert_mostly_close(SMART(steps=2, early_stop="never")(mlp, x, y, BUDGET), second)
    result = SMART(steps=500).run(mlp, x, y, feint.Linf(0.3))
    assert (mlp(result.adversarial).argmax(1) != y).all()
    assert result.gradient_passes < 500


def test_perceptual_loss_matches_a_worked_example():
    domain = feint.SkeletonDomain(layout=feint.Layout(parents=[-1, 0], spine=[0]), frames=3)
    clean = torch.zeros(1, 3, 3, 2, 1)
    clean[0, 0, :, 1] = 1
    perturbed = clean.clone()
    perturbed[0, 0, 1, 1] += 0.1  # one bone longer by 0.1 in the middle frame: a second difference of -0.2
    expected = 0.7 * 0.01 + 0.3 * (0.6 * 0.02 * 0.01 + 0.4 * (0.2 * 900) ** 2)
    assert perceptual_loss(perturbed, clean, domain).item() == pytest.approx(expected, rel=1e-5)
