"""What a model states is compared with the data: classes, units, protocol and training samples."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from support import read_results, write_ntu
from support.commands import run_evaluate

import feint
from feint.image.imagenet import load_imagenet_classes
from feint.loading.alignment import align_dataset
from feint.loading.classes import match_classes
from feint.storage.artifact import load_artifact


@pytest.fixture
def write_variant(data_path, tmp_path):
    """Write the synthetic data again: with only the classes in `order`, numbered in that order, or in other units."""

    def write(name, order=range(8), scale=1.0, **replacements):
        arrays, order = dict(np.load(data_path)), list(order)
        for split in ("train", "test"):
            is_included = np.isin(arrays[f"y_{split}"], order)
            arrays[f"x_{split}"] = arrays[f"x_{split}"][is_included] * np.float32(scale)
            arrays[f"y_{split}"] = np.array([order.index(label) for label in arrays[f"y_{split}"][is_included]])
        arrays |= {"class_names": arrays["class_names"][order], "metres_per_unit": np.array(1 / scale)}
        np.savez(tmp_path / f"{name}.npz", **arrays | replacements)
        return tmp_path / f"{name}.npz"

    return write


@pytest.fixture
def run_attack(cli, network_path, tmp_path):
    def run(data_path, *options, model=network_path, eps=0.05, expect=0):
        output_path = tmp_path / "attack.safetensors"
        arguments = ["--model", model, "--data", data_path, "--eps", eps, "--steps", 2, "--out", output_path, "--force"]
        result = cli("attack", "ifgsm", *arguments, *options, expect=expect)
        return result if expect else load_artifact(output_path, "attack")

    return run


@pytest.fixture(scope="module")
def reversed_path(network, tmp_path_factory):
    """The same network with its outputs, and their names, in reverse order."""
    path = tmp_path_factory.mktemp("reversed") / "reversed.safetensors"
    feint.save_model(network, path)
    model = feint.load_model(path)
    for weight in model.module.backbones[0].classify.parameters():
        weight.data = weight.data.flip(0)
    model.metadata["class_names"].reverse()
    feint.save_model(model, path)
    return path


def test_missing_class_does_not_shift_labels_or_targets(run_attack, write_variant, network):
    path = write_variant("partial", [0, 1, 2, 3, 4, 6, 7])
    tensors = run_attack(path, "--target", "SQUAT").tensors
    assert set(tensors["targets"].tolist()) == {6}
    assert set(tensors["labels"].tolist()) == {0, 1, 2, 3, 4, 7}
    assert "'bow' in the data and 'squat' in the model" in run_attack(path, "--target", 6, expect=2).err
    assert set(feint.load_dataset(path, like=network).test.labels) == {0, 1, 2, 3, 4, 6, 7}


def test_class_that_the_model_lacks_is_rejected(run_attack, write_variant, data):
    path = write_variant("renamed", class_names=np.array([*data.class_names[:-1], "sneak"]))
    assert "no class named 'sneak'" in run_attack(path, "--no-checks", expect=2).err


def test_victim_with_another_class_order_gets_the_same_rates(
    run_attack, cli, data_path, network_path, reversed_path, tmp_path
):
    run_attack(data_path, "--target")
    first, second = run_evaluate(cli, tmp_path / "attack.safetensors", network_path, reversed_path)["results"]
    assert first["n"] > 20
    assert first | {"victim": "", "relation": "shared"} == second | {"victim": ""}


def test_study_translates_classes_for_every_surrogate(cli, write_variant, network_path, reversed_path, tmp_path):
    (tmp_path / "study.toml").write_text(f"""
        data = '{write_variant("shuffled", [3, 1, 0, 2, 7, 4, 5, 6])}'
        budgets = 0.2
        samples = 16
        models = {{ plain.load = '{network_path}', reversed.load = '{reversed_path}' }}
        attacks = [{{ method = "ifgsm", steps = 2 }}]
        universal = [{{ method = "f-uap", target = 7, passes = 16, batch_size = 8 }}]
    """)
    assert "Give the class by name" in cli("run", tmp_path / "study.toml", "--out", tmp_path, expect=2).err
    cli("run", tmp_path / "study.toml", "--out", tmp_path, "--set", "universal.0.target=bow")
    for method, column in (("ifgsm", "successes"), ("f-uap", "reached")):
        rows = [row for row in read_results(tmp_path) if row["attack"] == method]
        assert len(rows) == 4
        assert len({(row["n"], row[column]) for row in rows}) == 1
        assert int(rows[0]["n"]) > 8


def test_perturbations_target_is_translated_for_the_victim(cli, data_path, network_path, reversed_path, tmp_path):
    output_path = tmp_path / "uap.safetensors"
    cli(
        "universal",
        "f-uap",
        f"--model={network_path}",
        f"--data={data_path}",
        "--eps=0.3",
        "--target=bow",
        "--passes=64",
        f"--out={output_path}",
    )
    first, second = (
        run_evaluate(cli, output_path, path, options=["--data", data_path])["results"][0]
        for path in (network_path, reversed_path)
    )
    assert (second["reached"], second["tfr_n"], second["clean_right"]) == (first["reached"], 35, first["clean_right"])


def test_module_without_names_is_rejected_when_class_directories_are_missing(mlp, data):
    splits = {name: getattr(data, name) for name in ("train", "validation", "test")}
    splits = {name: split[split.labels < 7] for name, split in splits.items()}
    partial = replace(data, format="bvh", class_names=data.class_names[:7], **splits)
    with pytest.raises(feint.FeintError, match="8 outputs and does not name them"):
        align_dataset({"mine": mlp}, partial)
    named = feint.Classifier(mlp.module, mlp.domain, class_names=data.class_names[::-1])
    assert align_dataset({"mine": named}, partial).data.test.labels.tolist() == (7 - partial.test.labels).tolist()


def test_model_of_an_imagenet_subset_reads_its_own_synset_directories(convnet, tmp_path):
    synsets = ["n01440764", "n02012849", "n02102040", "n03126707"]  # the second and the last are both "crane"
    for synset in synsets:
        (tmp_path / "val" / synset).mkdir(parents=True)
        Image.new("RGB", (16, 16)).save(tmp_path / "val" / synset / "a.png")
    assert feint.load_dataset(tmp_path).test.labels.tolist() == [0, 134, 217, 517]
    assert feint.load_dataset(tmp_path, like=convnet).test.labels.tolist() == [0, 1, 2, 3]
    named = feint.Classifier(convnet.module, convnet.domain, class_names=synsets[::-1])
    assert feint.load_dataset(tmp_path, like=named).test.labels.tolist() == [3, 2, 1, 0]
    assert match_classes(["Tench", "crane"], load_imagenet_classes()[1]) == [0, -1]


def test_millimetres_give_the_rates_of_metres(
    run_attack, cli, write_variant, data_path, network_path, network, tmp_path
):
    rows = []
    for path, eps in ((data_path, 0.05), (write_variant("millimetres", scale=1000), 50)):
        tensors = run_attack(path, eps=eps).tensors
        assert (tensors["adversarial"] - tensors["clean"]).abs().max() == pytest.approx(eps / 2, rel=1e-3)
        rows += run_evaluate(cli, tmp_path / "attack.safetensors", network_path)["results"]
    assert (rows[1]["n"], rows[1]["relation"]) == (rows[0]["n"], "white-box")
    assert rows[1]["successes"] == pytest.approx(rows[0]["successes"], abs=1)
    assert rows[1]["displacement_mm"] == pytest.approx(rows[0]["displacement_mm"], rel=0.02)
    with pytest.raises(feint.FeintError, match=r"domain=data\.domain"):
        feint.load_dataset(path, like=network)
    data = feint.load_dataset(path)
    converted = feint.load_model(network_path, domain=data.domain)
    torch.testing.assert_close(converted(data.test.x), network(data.test.x / 1000), atol=1e-3, rtol=1e-3)


def test_perturbation_in_metres_is_converted_for_millimetres(
    cli, write_variant, data, data_path, network, network_path, tmp_path
):
    path = tmp_path / "uap.safetensors"
    feint.universal.FUAP(passes=64).fit(network, data.train, feint.Linf(0.1)).save(path)
    metres, millimetres = (
        run_evaluate(cli, path, network_path, options=["--data", source])["results"][0]
        for source in (data_path, write_variant("millimetres", scale=1000))
    )
    assert (millimetres["eps"], millimetres["changed"]) == (100, metres["changed"])
    assert millimetres["displacement_mm"] == pytest.approx(metres["displacement_mm"], rel=1e-3)


def test_cross_view_model_is_never_scored_on_a_cross_subject_split(run_attack, cli, tmp_path):
    directory, paths = write_ntu(tmp_path / "ntu"), {}
    for protocol in ("xsub60", "xview60"):
        data = feint.load_dataset(directory, protocol=protocol, frames=8)
        paths[protocol] = tmp_path / f"{protocol}.safetensors"
        feint.save_model(feint.train("stgcn", data, width=0.125, epochs=1), paths[protocol])
    message = "trained under protocol xview60"
    assert message in run_attack(directory, "--data-set", "protocol=xsub60", model=paths["xview60"], expect=2).err
    run_attack(directory, "--no-checks", model=paths["xsub60"])
    assert message in cli("evaluate", tmp_path / "attack.safetensors", "--model", paths["xview60"], expect=2).err


def test_training_samples_are_excluded_from_every_score(
    run_attack, cli, write_variant, data, network, network_path, tmp_path
):
    x, y = (
        torch.cat([data.test.x, data.train.x[:9], data.validation.x[:1]]),
        torch.cat([data.test.y, data.train.y[:9], data.validation.y[:1]]),
    )
    path = write_variant("leaky", x_test=x.numpy(), y_test=y.numpy())
    run_attack(path)
    output = run_evaluate(cli, tmp_path / "attack.safetensors", network_path, "support:build_bare_skeleton_module")
    assert [row["samples"] for row in output["results"]] == [40, 50]
    assert any("trained on 10 of the samples" in note for note in output["notes"])

    (tmp_path / "study.toml").write_text(
        f"data = '{path}'\nmodels = ['{network_path}']\nbudgets = 0.01\nattacks = 'noise'"
    )
    cli("run", tmp_path / "study.toml", "--out", tmp_path)
    assert [(row["samples"], row["left_out_as_training"]) for row in read_results(tmp_path)] == [("40", "10")]

    assert torch.equal(feint.load_dataset(path, like=network).test.x, data.test.x)
    with pytest.warns(UserWarning, match="10 of the victim's training samples"):
        assert feint.evaluate(network, x, x, y, feint.Linf(0.01)).ntfr.sample_count == 40
    assert feint.evaluate(network, x, x, y, feint.Linf(0.01), include_training_samples=True).ntfr.sample_count == 50


@pytest.mark.parametrize(("side", "expected"), [(32, 32), (256, 224)])
def test_images_are_not_enlarged_unless_a_size_is_set(side, expected, tmp_path):
    for index in range(4):
        Image.new("RGB", (side, side)).save(tmp_path / f"{index}.png")
    assert feint.load_dataset(tmp_path).domain.size == expected
    assert feint.load_dataset(tmp_path, size=64).domain.size == 64


def test_protocol_is_compared_across_ntu_formats(tmp_path):
    clips, labels = np.random.default_rng(0).normal(size=(2, 8, 150)), np.eye(60)[:2]
    np.savez(tmp_path / "NTU60_CS.npz", x_train=clips, y_train=labels, x_test=clips + 1, y_test=labels)
    data, module = (
        feint.load_dataset(tmp_path, frames=4),
        torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(600, 60)),
    )
    models = {
        protocol: feint.Classifier(module, data.domain, metadata={"data": {"format": "ntu", "protocol": protocol}})
        for protocol in (None, "xsub120", "xview60")
    }
    with pytest.raises(feint.FeintError, match="xview60"):
        align_dataset(models, data)
    del models["xview60"]
    assert len(align_dataset(models, data).models) == 2
