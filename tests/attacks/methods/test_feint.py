"""Each component of Feint's own per-sample attack."""

import pytest
import torch
from support.spectra import BUDGET, CLIPS, DOMAIN, LABELS, make_linear_model, measure_band_energy_fraction

import feint
from feint.attacks import (
    MIFGSM,
    Feint,
)
from feint.models.inference import optimize_for_inference
from feint.skeleton.filters import JOINT_MEAN_WEIGHT


def test_feint_concentrates_the_perturbation_in_the_pass_band_and_the_joint_mean():
    model = make_linear_model()
    baseline = MIFGSM(steps=4)(model, CLIPS, LABELS, BUDGET) - CLIPS
    delta = Feint(steps=4)(model, CLIPS, LABELS, BUDGET) - CLIPS
    assert measure_band_energy_fraction(5, delta) > 2 * measure_band_energy_fraction(5, baseline)
    assert (delta.mean(3).std() / delta.std()) > 2 * (baseline.mean(3).std() / baseline.std())


@pytest.mark.parametrize(("options", "target"), [({"cycles": 0, "together": 0}, None), ({}, 1)])
def test_feint_without_the_filter_finds_the_optimum_of_a_linear_model(options, target):
    model = make_linear_model()
    optimal_signs = model.module[1].weight.diff(dim=0).view(DOMAIN.shape).sign()
    adversarial = Feint(steps=2, **options)(model, CLIPS, LABELS, BUDGET, target)
    torch.testing.assert_close(adversarial - CLIPS, (BUDGET.eps * optimal_signs).expand_as(CLIPS), atol=1e-6, rtol=0)


@pytest.mark.usefixtures("on_cpu")
def test_feint_computes_gradients_two_budgets_away_except_at_masked_joints():
    model, model_inputs, clips = make_linear_model(), [], CLIPS * (torch.arange(25) > 0)[:, None]
    inference_model = optimize_for_inference(model)
    inference_model.module.register_forward_pre_hook(lambda _, inputs: model_inputs.append(inputs[0].detach()))
    Feint(steps=1)(inference_model, clips, LABELS, BUDGET)
    torch.testing.assert_close((model_inputs[-1] - clips).abs(), 2 * BUDGET.eps * (clips != 0), atol=1e-6, rtol=0)


def test_feint_applies_the_gradient_filter_of_any_domain(convnet, images):
    class NegatingDomain(feint.ImageDomain):
        def filter_gradient(self, gradient, mask, cycles=None, joint_mean_weight=None):
            assert (cycles, joint_mean_weight) == (2, 0.5)
            return -gradient

    x, y = 0.25 + images[0] / 2, images[1]
    attack, negating = Feint(steps=1, cycles=2, together=0.5), feint.Classifier(convnet.module, NegatingDomain(size=16))
    torch.testing.assert_close(attack(negating, x, y, BUDGET) - x, x - attack(convnet, x, y, BUDGET))


def test_feint_defaults_to_the_joint_mean_weight_of_the_skeleton_filter():
    assert Feint().together == JOINT_MEAN_WEIGHT
