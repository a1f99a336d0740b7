"""Scaling and initialization of GAP's generator."""

from math import sqrt
from pathlib import Path

import pytest
import torch
from support.universal import CLEAN, make_image, make_state_and_batch

import feint
from feint import universal
from feint.universal import GAP, ParameterizationConfig

pytestmark = pytest.mark.usefixtures("on_cpu")


@pytest.mark.parametrize(
    ("config", "budget", "expected"),
    [
        (universal.GAP(width=0.05).form(), feint.Linf(0.1), (0.1, -0.1, 0.05)),
        (universal.GAP(width=0.05, input_dependent=True).form(), feint.Linf(0.1), (0.1, -0.1, 0.05)),
        (universal.GMTUAP(width=0.05).form(), feint.Linf(0.1), (0.1, -0.1, 0.05)),
        (universal.GAP(width=0.05).form(), feint.L2(2 * sqrt(0.8025)), (0.4, -0.2, 0.025)),
        (
            ParameterizationConfig(kind="scaled", width=0.05, latent=100, smooth=False),
            feint.Linf(0.1),
            (0.1, -0.05, 0.00625),
        ),
    ],
    ids=["gap", "input-dependent", "gm-tuap", "l2", "format version 1"],
)
def test_parameterization_scales_each_channel_into_budget(config, budget, expected):
    parameterization = config.build(feint.ImageDomain(size=4), budget)
    parameterization.generator.forward = lambda _: make_image((0.8, -0.4, 0.05))
    torch.testing.assert_close(parameterization(make_image(CLEAN), None), make_image(expected))


def test_generator_weights_have_standard_deviation_0_02():
    generator = make_state_and_batch(universal.GAP(width=0.25))[0].parameterization.generator
    assert generator.encode[0].weight.std().item() == pytest.approx(0.02, rel=0.1)  # PyTorch's default gives 0.048
    norm_scales = generator.encode[7].weight
    assert (norm_scales.mean().item(), norm_scales.std().item()) == pytest.approx((1, 0.02), abs=0.008)


def test_per_channel_scaling_is_stored(convnet, images, tmp_path: Path) -> None:
    method = GAP(input_dependent=True, passes=4, batch_size=4, width=0.05)
    method.fit(convnet, feint.Split.of(*images), feint.Linf(1e-3)).save(tmp_path / "gap.safetensors")
    deltas = feint.load_perturbation(tmp_path / "gap.safetensors").compute_deltas(images[0])
    torch.testing.assert_close(deltas.abs().amax((2, 3)), torch.full((24, 3), 1e-3))
