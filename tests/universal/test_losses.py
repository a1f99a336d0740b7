"""Each method's loss against its closed form, on a model whose logits are scaled channel means."""

from math import exp, log, sqrt

import pytest
import torch
from support.universal import DELTA, ENERGY, LOG_SUM_EXP, make_image, make_state_and_batch

from feint import universal

pytestmark = pytest.mark.usefixtures("on_cpu")

DIFFERENCE_LOG_SUM_EXP = log(exp(-1) + exp(0.5) + exp(1))  # of the perturbed minus the clean logits


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (universal.FUAP(), 4 - 3.5),
        (universal.FUAP(target=2), 4 - 2),
        (universal.FUAP(target=[1, 2]), 4 - 3.5),
        (universal.CDUAP(classes=0), 4 - 3.5),
        (universal.CDUAP(classes=1, spare=2), 2 * (LOG_SUM_EXP - 4)),
        (universal.DTUAP(classes=0, target=2), ((4 - 3.5) + (4 - 2)) / 2),
        (universal.FFF(), -log((0.4 + 0.35 + 0.2) / 3)),
        (universal.GDUAP(), -log(ENERGY / 2)),
        (universal.PDUA(keep=1, texture=0), -4 * log(sqrt(ENERGY))),
        (universal.JigsawUAP(), (5 * 4 + 3 * 3.5 + 1 * 2) / sqrt(35 * 32.25)),
        (universal.GAP(width=0.05), log(LOG_SUM_EXP - 2)),
        (universal.GAP(width=0.05, objective="away"), -log(LOG_SUM_EXP - 4)),
        (universal.GAP(width=0.05, target=1), log(LOG_SUM_EXP - 3.5)),
        (universal.GMTUAP(width=0.05), -0.7 * (LOG_SUM_EXP - 4) - 0.3 * log(sqrt(ENERGY))),
        (universal.GMTUAP(width=0.05, target=1), 0.7 * (LOG_SUM_EXP - 3.5) - 0.3 * log(sqrt(ENERGY))),
        (universal.GMUAP(width=0.05), (4 - 3.5) + 4 * 0.1),
        (universal.GMUAP(width=0.05, target=2), (4 - 2) + 4 * 0.1),
        (universal.CDTAP(width=0.05), -(DIFFERENCE_LOG_SUM_EXP + 1)),
        (universal.CDTAP(width=0.05, target=1), LOG_SUM_EXP - 3.5),
    ],
    ids=lambda value: type(value).__name__,
)
def test_loss_matches_closed_form(method, expected):
    assert method.loss(*make_state_and_batch(method)).item() == pytest.approx(expected, rel=1e-4)


def test_nag_and_aaa_losses_reward_fooling_and_diversity():
    deltas = torch.cat([make_image(DELTA), make_image((0.0, 0.0, 0.0))])
    p, q = torch.tensor([4, 3.5, 2]).softmax(0), torch.tensor([5.0, 3, 1]).softmax(0)
    fooling, cosine = -log(1 - (p[0] + q[0]) / 2), float(p @ q / p.norm() / q.norm())
    nag, aaa = universal.NAG(width=0.05), universal.AAA(width=0.05)
    assert nag.loss(*make_state_and_batch(nag, deltas, 2)).item() == pytest.approx(
        fooling - 10 * (0.01 + 0.0025 + 0.01) / 3, rel=1e-4
    )
    assert aaa.loss(*make_state_and_batch(aaa, deltas, 2)).item() == pytest.approx(fooling - (1 - cosine), rel=1e-4)
