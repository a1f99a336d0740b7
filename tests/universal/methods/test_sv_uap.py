"""SV-UAP's power iteration."""

import pytest
import torch
from support.universal import DELTA, make_image, make_state_and_batch

from feint import universal

pytestmark = pytest.mark.usefixtures("on_cpu")


def test_power_iteration_applies_jacobian_power_and_transpose():
    fit, batch = make_state_and_batch(method := universal.SVUAP(q=3), sample_count=2)
    fit.delta.data = make_image(DELTA)  # here the Jacobian is the identity
    torch.testing.assert_close(
        method.compute_power_iteration(fit, batch.x).float(), 2 * make_image((-0.01, 0.0025, 0.01))
    )
