"""AAA's class impressions."""

import pytest
import torch
from support.universal import make_state_and_batch

import feint
from feint import universal
from feint.universal.methods.aaa import compute_variation_penalty

pytestmark = pytest.mark.usefixtures("on_cpu")


def test_impressions_are_classified_as_their_classes():
    fit, _ = make_state_and_batch(method := universal.AAA(width=0.05, seed=1))  # with seed 0, one saturates to white
    assert fit.model(method.synthesize_impressions(fit, torch.tensor([2, 0, 1]), max_step_count=50)).argmax(
        1
    ).tolist() == [2, 0, 1]
    assert fit.method_state["converged"] == [True] * 3


def test_variation_penalty_uses_0_to_255_units():
    x = torch.zeros(1, 3, 4, 4)
    x[0, 0, 1, 1] = 20 / 255  # differs from each of its 4 neighbors by 20 levels
    assert compute_variation_penalty(x, feint.ImageDomain(size=4)).item() == pytest.approx(1e-5 * 4 * 20)


def test_initialize_delta_discards_unconverged_impressions():
    fit, _ = make_state_and_batch(method := universal.AAA(width=0.05, impression_steps=6))
    method.initialize_delta(fit)
    assert 0 < len(fit.method_state["impressions"]) < 30  # 10 are attempted for each class
    assert fit.model(fit.method_state["impressions"]).softmax(1).amax(1).min() >= 0.55


def test_initialize_delta_notes_classes_without_impression():
    fit, _ = make_state_and_batch(method := universal.AAA(width=0.05, impression_steps=1))
    method.initialize_delta(fit)
    assert fit.method_state["notes"][0].startswith("0 of the 3 classes have an impression")
    fit, _ = make_state_and_batch(method := universal.AAA(width=0.05))
    method.initialize_delta(fit)
    assert "notes" not in fit.method_state
