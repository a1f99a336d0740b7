"""Naming the preprocessing that fits an imported checkpoint."""

import shlex

import numpy as np
import pytest
import torch
from support import get_shared_path
from support.checkpoints import make_pyskl_state, save_training_file

import feint
from feint.evaluation.checks import check_accuracy
from feint.evaluation.import_checks import find_preprocessing_mismatch
from feint.models.inference import optimize_for_inference


def load_pretrained(name, **options):
    directory = get_shared_path("pretrained")
    model = feint.import_model(name.split("-")[0], directory / f"{name}.pth", "ntu60", **options)
    clips = np.load(directory / "clips.npz")
    return model, feint.Split.of(torch.from_numpy(clips["x_test"][:14]), torch.from_numpy(clips["y_test"][:14]))


def test_statistics_name_the_pipeline_and_its_command_runs(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generator = torch.Generator().manual_seed(0)
    x = 3 + 0.2 * torch.randn(4, 3, 300, 25, 2, generator=generator)
    state = make_pyskl_state(25)
    state["backbone.data_bn.running_mean"] += 3
    state["backbone.data_bn.running_var"] *= 0.04
    path = save_training_file(state, tmp_path / "my model.pth")
    advice = find_preprocessing_mismatch(feint.import_model("stgcnpp", path, classes=["a", "b"]), x).advice
    command = advice.split("`")[1]
    assert "--pipeline stgcn-ntu" in command
    cli(*shlex.split(command)[1:])
    assert find_preprocessing_mismatch(feint.load_model("MODEL.safetensors"), x) is None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stgcn-official", "stgcnpp-pyskl", "ctrgcn-pyskl", "stgcnpp-pyskl-noise", "sgn"])
def test_check_accuracy_accepts_the_right_pipeline(name):
    model, samples = load_pretrained(name, source="official" if "official" in name else None)
    assert check_accuracy(optimize_for_inference(model), "it", samples) == []
    assert find_preprocessing_mismatch(model, samples.x) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("stgcn-official", {"pipeline": "paper"}, "'stgcn-ntu'.*--dataset ntu60 --source official --out"),
        ("stgcnpp-pyskl", {"streams": ["bone"]}, "stream joint.*--stream joint --out"),
        ("sgn", {"pipeline": "stgcn-ntu"}, "'sgn'.*--dataset ntu60 --out"),
    ],
)
def test_check_accuracy_names_the_preprocessing_that_fits(name, options, expected):
    model, samples = load_pretrained(name, **options)
    with pytest.raises(feint.FeintError, match=expected):
        check_accuracy(optimize_for_inference(model), "it", samples)


@pytest.mark.slow
def test_official_stgcn_without_source_leads_to_the_flag(tmp_path, cli):
    directory, path = get_shared_path("pretrained"), tmp_path / "model.safetensors"
    result = cli("import", "stgcn", directory / "stgcn-official.pth", "--dataset", "ntu60", "--out", path)
    assert "--source official" in result.err
    command = ("attack", "ifgsm", "--model", path, "--data", directory / "clips.npz", "--eps", 0.01, "--samples", 14)
    for options in ((), ("--data-set", "preparation=none")):  # rejected by its shape, and by its accuracy
        assert "--source official" in cli(*command, *options, "--out", tmp_path / "adv.safetensors", expect=2).err
