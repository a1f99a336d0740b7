"""Models on raw clips: storage, alignment, methods, commands and studies."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import read_results, write_ntu
from support.commands import run_evaluate
from torch import nn

import feint
from feint.defenses.beat import BEAT
from feint.evaluation.landscape import Landscape
from feint.loading.alignment import adapt_dataset, adapt_model, check_domain
from feint.loading.methods import make_attack, make_universal_attack
from feint.loading.models import ModelSpec
from feint.models.features import extract_features, find_feature_layers
from feint.models.hooks import attach_forward_hooks
from feint.models.inference import optimize_for_inference
from feint.skeleton.domain import SkeletonDomain
from feint.skeleton.layout import COCO, NTU, get_layout
from feint.skeleton.networks.config import NetworkConfig
from feint.skeleton.pipeline import PIPELINES
from feint.skeleton.pipeline_model import attach_pipeline
from feint.workflows.inputs import load_models_and_data

BUDGET = feint.Linf(0.01)
STUDY = """
data = {{ path = "{path}", frames = 6 }}
budgets = [0.01]
checks = false
[models]
trained = {{ network = "stgcn", width = 0.125, epochs = 1 }}
imported.load = "{model_path}"
[[attacks]]
method = "mifgsm"
steps = 1
"""


def build_pipeline_model(name="pyskl-3d", class_count=60, **domain_fields):
    domain = SkeletonDomain(**{"layout": NTU, "frames": 8, "persons": 2, "metres_per_unit": 1.0} | domain_fields)
    config = NetworkConfig(network="stgcn", classes=class_count, width=0.125)
    classifier = feint.Classifier(config.build(domain).eval(), domain, metadata={"source": config.model_dump()})
    return attach_pipeline(classifier, PIPELINES[name].replace(frames=8))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("raw")
    write_ntu(directory / "ntu")
    feint.save_model(build_pipeline_model(), directory / "imported.safetensors")
    prepared = feint.load_dataset(directory / "ntu", frames=6, preparation="paper")
    feint.save_model(feint.train("stgcn", prepared, width=0.125, epochs=1), directory / "trained.safetensors")
    return directory


@pytest.fixture(scope="module")
def model(directory):
    return feint.load_model(directory / "imported.safetensors")


@pytest.fixture(scope="module")
def raw_data(directory, model):
    return feint.load_dataset(directory / "ntu", like=model)


def test_saved_model_keeps_its_pipeline_and_fingerprint(model, raw_data):
    expected, x = build_pipeline_model(), raw_data.test.x
    assert (raw_data.domain.preparation, x.shape[2]) == ("none", 14)
    assert torch.equal(model(x), expected(x))
    assert model.fingerprint == expected.fingerprint == adapt_model(model, raw_data.domain).fingerprint
    assert model.fingerprint != build_pipeline_model("ctrgcn-ntu").fingerprint


@pytest.mark.parametrize("person_count", [1, 2, 3])
def test_bound_mask_skips_the_absent_person(model, person_count, on_cpu):
    x, row_counts = torch.zeros(3, 3, 11, 25, person_count), []
    x[..., 0] = torch.rand(3, 3, 11, 25)
    fused = optimize_for_inference(model, precision="float32")
    block = fused.module.get_submodule(find_feature_layers(fused)[0])
    with attach_forward_hooks([block], lambda _, __, output: row_counts.append(len(output))):
        torch.testing.assert_close(fused.predict_logits(x), model.predict_logits(x), atol=1e-4, rtol=0)
    assert row_counts == [3]


def test_trained_model_prepares_raw_clips_and_finds_its_training_samples(directory, raw_data):
    trained = feint.load_model(directory / "trained.safetensors")
    adapted = feint.load_model(directory / "trained.safetensors", domain=raw_data.domain)
    prepared = feint.load_dataset(directory / "ntu", like=trained)
    torch.testing.assert_close(adapted(raw_data.test.x), trained(prepared.test.x), atol=1e-4, rtol=0)
    assert adapted.fingerprint == trained.fingerprint
    assert adapted.find_training_samples(raw_data.train.x).all()
    assert not adapted.find_training_samples(raw_data.test.x).any()
    assert feint.load_dataset(directory / "ntu", like=trained, preparation="none").domain == raw_data.domain


@pytest.mark.parametrize("names", [("trained", "imported"), ("imported", "trained")])
def test_any_pipeline_makes_the_clips_raw(directory, raw_data, names):
    specs = [ModelSpec(str(directory / f"{name}.safetensors")) for name in names]
    assert load_models_and_data(specs, directory / "ntu", {}).data.domain == raw_data.domain


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"preparation": "clip"}, "its own pipeline 'pyskl-3d' to raw clips, and these clips have preparation 'clip'"),
        ({"layout": get_layout("body25")}, "connected differently"),
        ({"coordinate_count": 2, "auxiliary_count": 1}, r"\(25, 3, 0\), got \(25, 2, 1\)"),
    ],
)
def test_mismatched_clips_are_rejected_with_the_cause(model, raw_data, changes, message):
    with pytest.raises(feint.FeintError, match=message):
        adapt_dataset(replace(raw_data, domain=raw_data.domain.replace(**changes)), model)


def test_unit_of_length_is_converted(model, raw_data):
    adapted, x = adapt_model(model, raw_data.domain.replace(metres_per_unit=0.001)), raw_data.test.x
    torch.testing.assert_close(adapted(1000 * x), model(x), atol=1e-4, rtol=0)


def test_2d_pipeline_takes_the_image_size_from_the_data(tmp_path):
    model = build_pipeline_model("pyskl-2d", layout=COCO, coordinate_count=2, auxiliary_count=1)
    fractions = np.random.default_rng(0).uniform(0.1, 0.9, (1, 5, 17, 3)).astype(np.float32)
    record = {"frame_dir": "a", "label": 0, "img_shape": (480, 640), "total_frames": 5}
    record |= {"keypoint": fractions[..., :2] * (640, 480), "keypoint_score": fractions[..., 2]}
    (tmp_path / "clips.pkl").write_bytes(pickle.dumps({"split": {"train": [], "val": ["a"]}, "annotations": [record]}))
    expected = model(torch.tensor(fractions).permute(3, 1, 2, 0)[None])
    pixels = feint.load_dataset(tmp_path / "clips.pkl", preparation="none")
    torch.testing.assert_close(adapt_model(model, pixels.domain)(pixels.test.x), expected)
    torch.testing.assert_close(model(feint.load_dataset(tmp_path / "clips.pkl", like=model).test.x), expected)
    with pytest.raises(feint.FeintError, match="image_size"):
        check_domain(model, "The model", pixels.domain.replace(image_size=None))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("feint", "dim", "smart")),
        pytest.param("tasar", {"heads": 1}, marks=pytest.mark.slow),
        pytest.param("ba", {"epochs": 1, "batch_size": 4}, marks=pytest.mark.slow),
    ],
)
def test_attack_changes_the_recording_and_not_its_padding(model, raw_data, name, options):
    x, y = nn.functional.pad(raw_data.test[:2].x, (0, 0, 0, 0, 0, 3)), raw_data.test[:2].y
    adversarial = make_attack(name, {"steps": 2} | options).fit(model, raw_data.train)(model, x, y, BUDGET)
    assert not adversarial[x == 0].any()


@pytest.mark.parametrize("name", ["uap", "gd-uap"])
def test_universal_method_fits_raw_clips(model, raw_data, name):
    surrogate = model if name == "uap" else adapt_model(model, raw_data.domain)
    perturbation = make_universal_attack(name, {"passes": 50}).fit(surrogate, raw_data.train, BUDGET)
    assert not perturbation(raw_data.test.x)[raw_data.test.x == 0].any()


def test_features_and_landscapes_go_through_the_pipeline(model, raw_data, on_cpu):
    fused = optimize_for_inference(model)
    assert len(extract_features(fused, raw_data.test[:2].x, find_feature_layers(fused)[:1])[0]) == 2
    landscape = Landscape(grid=3, samples=2, variants=("plain",))
    assert landscape.measure_losses(model, raw_data.train)["losses"].isfinite().all()


def test_beat_keeps_the_pipeline(model, raw_data, tmp_path):
    defended = BEAT(heads=1, epochs=1, steps=1).fit(model, raw_data)
    feint.save_model(defended, tmp_path / "beat.safetensors")
    loaded = feint.load_model(tmp_path / "beat.safetensors")
    assert torch.equal(loaded(raw_data.test.x), defended(raw_data.test.x))
    assert loaded.fingerprint == defended.fingerprint
    assert loaded.find_training_samples(nn.functional.pad(raw_data.train.x, (0, 0, 0, 0, 0, 3))).all()


def test_users_module_takes_a_pipeline(raw_data):
    module = nn.Sequential(nn.Flatten(), nn.Linear(3 * 20 * 25, 60))
    model = attach_pipeline(feint.Classifier(module, SkeletonDomain(layout=NTU, frames=20)), PIPELINES["sgn"])
    x = raw_data.test[:2].x
    assert (make_attack("mifgsm", {"steps": 1})(model, x, model(x).argmax(1), BUDGET) != x).any()
    assert model.cache_key != model.original.cache_key


def test_raw_attack_file_is_white_box_for_its_trained_surrogate(cli, directory, tmp_path):
    trained, imported = (directory / f"{name}.safetensors" for name in ("trained", "imported"))
    options = ["--data", directory / "ntu", "--data-set", "preparation=none", "--eps", 0.01, "--steps", 1]
    cli("attack", "mifgsm", "--model", trained, *options, "--no-checks", "--out", tmp_path / "a.safetensors")
    records = run_evaluate(cli, tmp_path / "a.safetensors", trained, imported, options=["--no-checks"])["results"]
    assert records[0]["relation"] == "white-box" != records[1]["relation"]


@pytest.mark.parametrize("is_array", [False, True])
def test_study_on_raw_clips_trains_on_prepared_clips(cli, directory, raw_data, is_array, tmp_path, monkeypatch):
    monkeypatch.setenv("FEINT_CACHE", str(tmp_path / "cache"))
    path = tmp_path / "clips.npz" if is_array else directory / "ntu"
    splits = {"train": raw_data.train, "test": raw_data.test}
    arrays = {f"{key}_{name}": getattr(split, key).numpy() for name, split in splits.items() for key in "xy"}
    np.savez(tmp_path / "clips.npz", parents=NTU.parents, **arrays)
    (tmp_path / "study.toml").write_text(STUDY.format(path=path, model_path=directory / "imported.safetensors"))
    cli("run", tmp_path / "study.toml", "--out", tmp_path / "out")
    assert {row["victim"] for row in read_results(tmp_path / "out")} == {"trained", "imported"}
    (model_path,) = (tmp_path / "cache" / "models").glob("*.safetensors")
    domain = feint.load_model(model_path).domain
    assert (domain.preparation, domain.frames) == ("clip", 6)
