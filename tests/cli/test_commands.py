import json
import subprocess
import sys

import pytest
from support import write_images

import feint
from feint.storage.artifact import load_artifact


@pytest.mark.parametrize("arguments", [["--help"], ["list", "--json"], ["attack", "--help"]])
def test_help_and_list_import_no_heavy_library(arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "feint", *arguments], capture_output=True, text=True, check=True
    )
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "matplotlib"}


def test_data_info_reports_counts_and_shape(cli, data_path):
    metadata = json.loads(cli("data", "info", data_path, "--json").out)
    assert [metadata[key] for key in ("samples", "classes", "shape", "skipped")] == [136, 8, [3, 16, 20, 1], 0]


@pytest.mark.parametrize("defense", ["trades", "beat"])
def test_train_stores_the_defense_options(defense, cli, data_path, tmp_path):
    output_path = tmp_path / "m.safetensors"
    result = cli(
        "train",
        "agcn",
        "--data",
        data_path,
        "--out",
        output_path,
        "--width",
        0.125,
        "--epochs",
        1,
        "--defense",
        defense,
        "--set",
        "steps=1",
    )
    assert "Test accuracy" in result.out
    assert feint.load_model(output_path).metadata["defense"][defense]["steps"] == 1


def test_landscape_compares_a_skeleton_and_an_image_model(cli, network_path, data_path, images, tmp_path):
    pairs = (
        "--model",
        network_path,
        "--data",
        data_path,
        "--model",
        "support:build_image_model",
        "--data",
        write_images(tmp_path, *images),
    )
    result = cli("landscape", *pairs, "--grid", 3, "--samples", 8, "--out", tmp_path / "plot.png")
    assert result.out.count("sharpness") == 6
    assert load_artifact(tmp_path / "plot-grids.safetensors", "landscape").tensors["1.losses"].shape == (3, 3, 3)
