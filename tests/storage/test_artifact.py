"""Feint's file format."""

import numpy as np
import pytest
import safetensors.torch
from support import ROOT

import feint
from feint.storage.artifact import load_artifact

STORED_DIRECTORY = ROOT / "tests" / "stored" / "version-1"


def test_load_model_distinguishes_newer_version_from_corruption(network_path, tmp_path):
    safetensors.torch.save_file({}, tmp_path / "new.safetensors", {"feint": "model", "format_version": "2"})
    with pytest.raises(feint.FeintError, match="Upgrade Feint"):
        feint.load_model(tmp_path / "new.safetensors")
    (tmp_path / "bad.safetensors").write_bytes(network_path.read_bytes()[:-2] + b"no")
    with pytest.raises(feint.FeintError, match="corrupt"):
        feint.load_model(tmp_path / "bad.safetensors")


def test_version_1_files_reproduce_stored_outputs(cli, tmp_path):
    attack, expected = (
        load_artifact(STORED_DIRECTORY / "attack.safetensors", "attack"),
        np.load(STORED_DIRECTORY / "expected.npz"),
    )
    x = attack.tensors["clean"]
    for name in expected:
        load = feint.load_model if name.startswith("model") else feint.load_perturbation
        np.testing.assert_allclose(
            load(STORED_DIRECTORY / f"{name}.safetensors")(x).detach(), expected[name], atol=1e-4
        )
    assert (
        "white-box"
        in cli(
            "evaluate", STORED_DIRECTORY / "attack.safetensors", "--model", STORED_DIRECTORY / "model-stgcn.safetensors"
        ).out
    )
    (tmp_path / "results.safetensors").write_bytes((STORED_DIRECTORY / "study" / "results.safetensors").read_bytes())
    cli("report", tmp_path)
    assert (tmp_path / "results.csv").read_text() == (STORED_DIRECTORY / "study" / "results.csv").read_text()
