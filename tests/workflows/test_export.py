import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from support import write_images
from support.commands import run_evaluate

import feint
from feint.evaluation.attack_file import AttackFile
from feint.evaluation.sample_sources import SampleSources
from feint.loading.alignment import align_dataset
from feint.storage.artifact import load_artifact, read_header
from feint.workflows.attack import attack_to_file

STORED_DIRECTORY = Path(__file__).parents[1] / "stored/version-1"
IMAGE_MODEL = "support:build_image_model"


@pytest.fixture(scope="module")
def attack_path(mlp, data, tmp_path_factory):
    path = tmp_path_factory.mktemp("attack") / "adv.safetensors"
    attack_to_file(feint.attacks.IFGSM(steps=2), align_dataset({"mlp": mlp}, data), feint.Linf(0.05), path)
    return path


def test_attack_file_names_its_samples(attack_path, data):
    file = AttackFile.load(attack_path)
    clips_by_name = dict(zip(data.test.names, data.test.x, strict=True))
    assert torch.equal(torch.stack([clips_by_name[name] for name in file.sources.names]), next(file.iterate_pairs())[0])


def test_names_are_not_stored_in_the_header(attack_path, tmp_path):
    file, path = AttackFile.load(attack_path), tmp_path / "named.safetensors"
    names = tuple(f"{'é' * 10_000}{index}" for index in range(len(file.labels)))
    replace(file, sources=SampleSources(names=names)).save(path)
    assert AttackFile.load(path).sources.names == names
    assert int.from_bytes(path.read_bytes()[:8], "little") < 20_000


def test_npz_reads_back_as_the_same_test_clips(attack_path, data, tmp_path):
    feint.export(attack_path, tmp_path / "adv.npz")
    tensors, exported = load_artifact(attack_path, "attack").tensors, feint.load_dataset(tmp_path / "adv.npz")
    assert torch.equal(exported.test.x, tensors["adversarial"])
    assert torch.equal(exported.test.y, tensors["labels"])
    assert exported.test.names == list(AttackFile.load(attack_path).sources.names)
    assert (exported.class_names, exported.domain.layout) == (data.class_names, data.domain.layout)
    with np.load(tmp_path / "adv.npz", allow_pickle=False) as arrays:
        assert np.array_equal(dict(arrays)["x_clean"], tensors["clean"])


def test_npz_is_evaluated_as_the_attack_file_is(cli, attack_path, network_path, tmp_path):
    cli("export", attack_path, "--out", tmp_path / "adv.npz")
    expected, actual = (run_evaluate(cli, path, network_path) for path in (attack_path, tmp_path / "adv.npz"))
    assert actual["results"] == expected["results"]


def test_npz_has_the_labels_of_the_data_and_not_of_the_surrogate(mlp, data, tmp_path):
    model = feint.Classifier(mlp.module, data.domain, class_names=data.class_names[::-1])
    inputs, path = align_dataset({"model": model}, data), tmp_path / "adv.safetensors"
    attack_to_file(feint.attacks.Noise(), inputs, feint.Linf(0.01), path, checks=False)
    feint.export(path, tmp_path / "adv.npz")
    assert torch.equal(feint.load_dataset(tmp_path / "adv.npz").test.y, data.test.sample(None).y)
    assert torch.equal(AttackFile.load(tmp_path / "adv.npz").labels, AttackFile.load(path).labels)


def test_version_1_attack_file_exports_without_names(tmp_path):
    path = STORED_DIRECTORY / "attack.safetensors"
    expected = load_artifact(path, "attack").tensors["adversarial"]
    feint.export(path, tmp_path / "adv.npy")
    feint.export(path, tmp_path / "adv.npz")
    assert np.array_equal(np.load(tmp_path / "adv.npy"), expected)
    assert torch.equal(feint.load_dataset(tmp_path / "adv.npz").test.x, expected)


@pytest.mark.parametrize("name", ["perturbation", "generator-sampled"])
def test_perturbation_npz_restores_the_perturbation(name, tmp_path):
    path = STORED_DIRECTORY / f"{name}.safetensors"
    feint.export(path, tmp_path / "delta.npz")
    expected, actual = (feint.load_perturbation(p).to_artifact() for p in (path, tmp_path / "delta.npz"))
    assert actual.checksum == expected.checksum


@pytest.mark.parametrize("suffix", [".npz", ".npy"])
def test_exported_perturbation_has_the_same_rate(cli, network_path, data, data_path, tmp_path, suffix):
    delta = 0.2 * torch.randn(data.domain.shape, generator=torch.Generator().manual_seed(0)).sign()
    path, metadata = tmp_path / "delta.safetensors", {"method": "random"}
    feint.universal.Perturbation.from_delta(delta, data.domain, feint.Linf(0.201), metadata).save(path)
    cli("export", path, "--out", path.with_suffix(suffix))
    expected, actual = (
        run_evaluate(cli, file, network_path, options=["--data", data_path])["results"][0]
        for file in (path, path.with_suffix(suffix))
    )
    assert actual["changed"] == expected["changed"] > 0


def test_png_files_are_within_the_budget_and_labeled(cli, images, tmp_path):
    table, path = write_images(tmp_path / "images", *images), tmp_path / "adv.safetensors"
    (table.parent / "1.png").rename(table.parent / "=1+1.png")
    table.write_text(table.read_text().replace("\n1.png", "\n=1+1.png"))
    cli("attack", "ifgsm", "--model", IMAGE_MODEL, "--data", table, "--eps", 0.03, "--steps", 2, "--out", path)
    assert "Rounding to 8 bits" in cli("export", path, "--out", tmp_path / "png").err
    tensors, exported = load_artifact(path, "attack").tensors, feint.load_dataset(tmp_path / "png/labels.csv", size=16)
    assert 0.01 < (exported.test.x - tensors["clean"]).abs().max() <= 0.03
    assert torch.equal(exported.test.y, tensors["labels"])
    with (tmp_path / "png/labels.csv").open(newline="") as file:
        assert "./=1+1.png.png" in [row["file"] for row in csv.DictReader(file)]


@pytest.mark.parametrize(
    ("source_name", "arguments", "message"),
    [
        ("attack", ["--out", "out", "--format", "ntu"], "--data-set preparation=none"),
        ("attack", ["--out", "out", "--format", "png"], "holds images"),
        ("attack", ["--out", "out", "--format", "nzp"], "Unknown export format"),
        ("attack", ["--out", "out.npy", "--format", "npz"], "but the format is 'npz'"),
        ("attack", ["--out", "out.mat"], "names no format"),
        ("attack", ["--out", "out.npz", "--attack", "dim"], "select from a study"),
        ("perturbation", ["--out", "out", "--format", "csv"], "exported as .npz or .npy"),
        ("generator-sampled", ["--out", "out.npy"], "one array cannot hold it"),
        ("model-stgcn", ["--out", "out.npz"], "is a Feint model file"),
    ],
)
def test_invalid_export_writes_nothing(cli, tmp_path, monkeypatch, source_name, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in cli("export", STORED_DIRECTORY / f"{source_name}.safetensors", *arguments, expect=2).err
    assert not list(tmp_path.iterdir())


def test_existing_file_is_overwritten_only_with_force(cli, attack_path, tmp_path):
    (path := tmp_path / "adv.npy").write_text("existing")
    assert "--force" in cli("export", attack_path, "--out", path, expect=2).err
    assert path.read_text() == "existing"
    cli("export", attack_path, "--out", path, "--force")
    assert np.load(path).dtype == np.float32


def test_input_is_never_overwritten(attack_path, tmp_path):
    path = Path(shutil.copy(attack_path, tmp_path))
    with pytest.raises(feint.FeintError, match="differ from the input"):
        feint.export(path, path, force=True)
    assert read_header(path, "attack")


def test_image_npz_reads_back_as_the_same_test_images(cli, images, tmp_path):
    table, path = write_images(tmp_path / "images", *images), tmp_path / "adv.safetensors"
    cli("attack", "noise", "--model", IMAGE_MODEL, "--data", table, "--eps", 0.03, "--out", path)
    feint.export(path, tmp_path / "adv.npz")
    tensors, exported = load_artifact(path, "attack").tensors, feint.load_dataset(tmp_path / "adv.npz")
    assert torch.equal(exported.test.x, tensors["adversarial"])
    assert torch.equal(exported.test.y, tensors["labels"])
