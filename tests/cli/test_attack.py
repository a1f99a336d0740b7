import json

import pytest
import safetensors
import torch
from PIL import Image
from support import write_images

from feint.storage.artifact import Artifact, load_artifact


@pytest.fixture
def run_attack(cli, network_path, data_path, tmp_path):
    def run(name, *options, expect=0):
        return cli(
            "attack",
            name,
            "--model",
            network_path,
            "--data",
            data_path,
            "--eps",
            0.05,
            "--out",
            tmp_path / f"{name}.safetensors",
            *options,
            expect=expect,
        )

    return run


def test_attack_file_can_be_evaluated_and_shown(run_attack, cli, network, network_path, tmp_path):
    run_attack("tasar", "--steps", 6, "--samples", 12)
    run_attack("noise", "--samples", 12)
    with safetensors.safe_open(tmp_path / "tasar.safetensors", "pt") as file:
        clean, adversarial, labels = (file.get_tensor(name) for name in ("clean", "adversarial", "labels"))
        assert file.metadata()["gradient_passes"] == "6"
    assert torch.equal(clean, load_artifact(tmp_path / "noise.safetensors", "attack").tensors["clean"])

    result = cli(
        "evaluate",
        tmp_path / "tasar.safetensors",
        "--model",
        network_path,
        "--model",
        "support:build_bare_skeleton_module",
        "--json",
    )
    white_box, black_box = json.loads(result.out)["results"]
    is_correct = network(clean).argmax(1) == labels
    assert (white_box["n"], white_box["successes"]) == (
        is_correct.sum(),
        (is_correct & (network(adversarial).argmax(1) != labels)).sum(),
    )
    assert white_box["success"] > white_box["noise_success"]
    assert (white_box["relation"], black_box["relation"]) == ("white-box", "black-box")

    cli("show", tmp_path / "tasar.safetensors", "--out", tmp_path / "clip.gif")
    assert Image.open(tmp_path / "clip.gif").n_frames == 16


@pytest.mark.parametrize("target", [["--target"], ["--target", "punch"]])
def test_targets_differ_from_the_labels(target, run_attack, tmp_path):
    run_attack("ifgsm", *target, "--steps", 1)
    tensors = load_artifact(tmp_path / "ifgsm.safetensors", "attack").tensors
    assert (tensors["targets"] != tensors["labels"]).all()
    assert (len(tensors["targets"].unique()) == 1) == (len(target) == 2)


def test_evaluate_checks_the_budget_of_the_saved_file(run_attack, cli, network_path, tmp_path):
    run_attack("noise")
    file = load_artifact(tmp_path / "noise.safetensors", "attack")
    Artifact("attack", file.tensors, file.metadata | {"eps": 0.04}).save(tmp_path / "noise.safetensors")
    assert (
        "exceeds its budget" in cli("evaluate", tmp_path / "noise.safetensors", "--model", network_path, expect=2).err
    )


def test_usage_errors_exit_with_status_2(run_attack, cli, images, tmp_path):
    assert "Did you mean 'tasar'" in run_attack("tazar", expect=2).err
    assert "option 'steps'" in run_attack("noise", "--steps", 3, expect=2).err
    assert "Did you mean 'momentum'" in run_attack("mifgsm", "--set", "momentun=1", expect=2).err
    assert "does not exist" in cli("data", "info", tmp_path / "missing", expect=2).err
    table = write_images(tmp_path / "images", *images)
    assert (
        "8/255"
        in cli(
            "attack",
            "ifgsm",
            "--model",
            "support:build_image_model",
            "--data",
            table,
            "--eps",
            8,
            "--out",
            tmp_path / "a",
            expect=2,
        ).err
    )


def test_existing_output_is_overwritten_only_with_force(run_attack, tmp_path):
    (tmp_path / "noise.safetensors").write_text("mine")
    assert "--force" in run_attack("noise", expect=2).err
    assert (tmp_path / "noise.safetensors").read_text() == "mine"
    run_attack("noise", "--force")
    assert load_artifact(tmp_path / "noise.safetensors", "attack").metadata["method"] == "Noise"
