"""Clipping and halving in FFF and GD-UAP."""

import pytest
import torch
from support.universal import BUDGET, make_image, make_state_and_batch

from feint import universal
from feint.universal import FFF


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize("method", [universal.FFF(), universal.GDUAP(prior="none")])
def test_backward_gives_no_gradient_beyond_bound(method):
    fit, batch = make_state_and_batch(method)
    del fit.compute_deltas
    fit.delta.data = make_image((0.15, 0.05, -0.15))
    fit.parameterization.project_parameters()
    torch.testing.assert_close(fit.compute_deltas(batch.x), make_image((0.1, 0.05, -0.1)))
    method.backward(fit, method.loss(fit, batch))
    assert (fit.delta.grad[0, :, 0, 0] != 0).tolist() == [False, True, False]


@pytest.mark.usefixtures("on_cpu")
def test_step_halves_perturbation_when_saturation_plateaus():
    fit, batch = make_state_and_batch(method := universal.GDUAP(prior="none", rate=1e-3))
    del fit.compute_deltas
    fit.delta.data = make_image((0.3, 0.3, -0.3))
    method.step(fit, batch)
    torch.testing.assert_close(fit.delta.data, make_image((0.3, 0.3, -0.3)))
    method.step(fit, batch)
    torch.testing.assert_close(fit.delta.data, make_image((0.05, 0.05, -0.05)), atol=2e-4, rtol=0)


def test_fit_never_returns_freshly_halved_perturbation(convnet):
    for passes in (301, 510):
        delta = FFF(passes=passes).fit(convnet, None, BUDGET).delta
        assert (delta.abs() > 0.6 * BUDGET.eps).float().mean() > 0.6
