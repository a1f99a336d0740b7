"""Exporting adversarial images."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import write_images

import feint
from feint.image.codec import decode_image
from feint.image.export import list_export_names, round_to_levels


def test_export_is_lossless_and_within_budget(cli, images, tmp_path):
    table_path = write_images(tmp_path / "in", *images)
    cli(
        "attack",
        "noise",
        "--model",
        "support:build_image_model",
        "--data",
        table_path,
        "--eps",
        0.03,
        "--out",
        tmp_path / "a.safetensors",
        "--export",
        tmp_path / "out",
    )
    changes = [
        np.abs(decode_image(file, 16).astype(int) - decode_image(table_path.parent / file.stem, 16)).max()
        for file in (tmp_path / "out").iterdir()
    ]
    assert changes == [7] * 12  # 0.03 is 7.65 levels
    assert len(set(list_export_names(["x/a.jpg", "x/a.png", "y/A.png"]))) == 3


@pytest.mark.parametrize(
    ("budget", "changes", "expected"),
    [
        (feint.Linf(2.7 / 255), [0.4, 0.6, -1.6, 2.7], [0, 1, -2, 2]),
        (feint.Linf(1 / 255), [1, -1, 0.99, 0], [1, -1, 1, 0]),
        (feint.L2(1.5 / 255), [0.9, -0.55, 0.8, 0.1], [1, 0, 1, 0]),
    ],
)
def test_export_rounds_to_the_nearest_level_within_the_budget(budget, changes, expected):
    clean = torch.full((1, 1, 2, 2), 200.0) / 255
    rounded = round_to_levels(clean, clean + torch.tensor(changes).view_as(clean) / 255, budget)
    assert (255 * (rounded - clean)).flatten().tolist() == pytest.approx(expected, abs=1e-3)


@given(st.sampled_from([feint.Linf, feint.L2]), st.floats(0.001, 0.5), st.integers(0, 999))
def test_rounded_images_stay_within_any_budget(norm, eps, seed):
    generator, budget = torch.Generator().manual_seed(seed), norm(eps)
    clean = torch.randint(256, (2, 3, 6, 6), generator=generator) / 255
    adversarial = budget.add_perturbation(
        clean, torch.randn(clean.shape, generator=generator), torch.ones_like(clean), (0, 1)
    )
    levels = (255 * round_to_levels(clean, adversarial, budget)).round()
    assert (budget.compute_norm(levels.double() - (255 * clean).round()) <= 255 * eps * (1 + 1e-6)).all()
    assert (levels - 255 * adversarial).abs().max() < 1.001
