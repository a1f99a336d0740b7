"""Evaluation of saved perturbations."""

import json

import numpy as np
import pytest
from support import write_images


def test_evaluate_excludes_fitted_inputs(cli, images, tmp_path):
    labels_path, output_path = write_images(tmp_path, *images), tmp_path / "uap.safetensors"
    model = ("--model", "support:build_image_model")
    cli("universal", "f-uap", *model, "--data", labels_path, "--eps", "20/255", "--passes", 96, "--out", output_path)
    (tmp_path / "all.csv").write_text(labels_path.read_text().replace("fit", "test"))
    for path, excluded_count in ((labels_path, 0), (tmp_path / "all.csv", 12)):
        (row,) = json.loads(cli("evaluate", output_path, *model, "--data", path, "--json").out)["results"]
        assert (row["samples"], row["left_out_as_fitted"], row["relation"]) == (12, excluded_count, "white-box")


def test_evaluate_notes_resizing_by_larger_victim(cli, images, tmp_path):
    labels_path = write_images(tmp_path, *images)
    np.save(tmp_path / "published.npy", np.full((1, 16, 16, 3), 10.0))
    actual = json.loads(
        cli(
            "evaluate",
            tmp_path / "published.npy",
            "--model",
            "support:build_larger_image_model",
            "--data",
            labels_path,
            "--json",
        ).out
    )
    assert actual["results"][0]["eps"] == pytest.approx(10 / 255)
    assert any("added first and then resized" in note for note in actual["notes"])
