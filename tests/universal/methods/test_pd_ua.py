"""PD-UA's texture prior and gradient pyramid."""

import pytest
import torch
from support.universal import make_state_and_batch

from feint import universal
from feint.universal import priors

pytestmark = pytest.mark.usefixtures("on_cpu")


def test_pd_ua_adds_style_loss_and_smooths_gradient():
    plain, styled = universal.PDUA(keep=1, texture=0), universal.PDUA(keep=1, texture=1)
    fit, batch = make_state_and_batch(styled)
    textured = (batch.x + 0.1 * priors.make_ring_texture(fit.domain)).flatten(2)[0]
    reference, actual = textured @ textured.T / 16, torch.outer(*[torch.tensor([0.4, 0.35, 0.2])] * 2)
    expected = ((actual - reference).norm() / reference.norm()) ** 2
    assert (styled.loss(fit, batch) - plain.loss(fit, batch)).item() == pytest.approx(expected.item(), rel=1e-3)

    def measure_roughness(method):
        method.backward(fit, (fit.delta * torch.randn(1, 3, 4, 4, generator=torch.Generator().manual_seed(0))).sum())
        return fit.delta.grad.diff().abs().mean()

    assert measure_roughness(plain) < 0.9 * measure_roughness(plain.replace(pyramid=False))
