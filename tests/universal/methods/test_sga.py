"""The objective and update direction of SPGD and SGA."""

import pytest
import torch
from support.universal import LOG_SUM_EXP, make_image, make_state_and_batch

from feint import universal

pytestmark = pytest.mark.usefixtures("on_cpu")


def test_spgd_clips_objective_and_sga_sums_inner_gradients():
    spgd, sga = universal.SPGD(), universal.SGA(rounds=2, step_size=1)
    assert spgd.compute_objectives(
        torch.tensor([[4, 3.5, 2], [0, 20, 0]]), torch.tensor([0, 0])
    ).tolist() == pytest.approx([LOG_SUM_EXP - 4, 9])
    fit, batch = make_state_and_batch(sga)
    at_start, after_one = (
        torch.tensor(logits).softmax(0) - torch.tensor([1, 0, 0]) for logits in ([5.0, 3, 1], [4.0, 4, 2])
    )
    torch.testing.assert_close(
        sga.compute_direction(fit, batch.x, batch.labels), make_image((10 / 16 * (at_start + after_one)).tolist())
    )
    spgd.step(fit, batch)
    torch.testing.assert_close(fit.delta.data, make_image((-0.01, 0.01, 0.01)))
