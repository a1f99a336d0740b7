"""`feint import` and `feint.import_model` for official, pyskl and MMAction2 checkpoints."""

import pickle
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from support import get_shared_path
from support.checkpoints import make_pyskl_state, save_training_file
from support.golden import load_golden_case
from support.keypoint_files import format_mmpose, make_keypoints, write_files

import feint
from feint.loading.classes import match_classes
from feint.skeleton.ntu_actions import NTU_ACTION_DESCRIPTIONS
from feint.skeleton.readers.ntu import list_action_names

GUIDE_PATH = Path(__file__).parents[2] / "docs/guides/pretrained-checkpoint.md"
GOLDEN_PIPELINES = {
    "stgcn-official-ntu60": "stgcn-ntu",
    "agcn-official-ntu60": "agcn-ntu",
    "msg3d-official-ntu60": "agcn-ntu",
    "ctrgcn-official-ntu60": "ctrgcn-ntu",
    "stgcn-official-kinetics": "stgcn-kinetics",
    "agcn-official-kinetics": "agcn-kinetics",
    "ctrgcn-official-nwucla": "ctrgcn-nw-ucla",
    "stgcn-pyskl-ntu60": "pyskl-3d",
    "stgcnpp-pyskl-ntu60": "pyskl-3d",
    "stgcnpp-pyskl-coco": "pyskl-2d",
}


@pytest.fixture
def ntu_path(tmp_path):
    return save_training_file(make_pyskl_state(25, 60), tmp_path / "j.pth")


def save_and_load(model, directory):
    feint.save_model(model, directory / "model.safetensors")
    return feint.load_model(directory / "model.safetensors")


@pytest.mark.slow
@pytest.mark.parametrize("case", GOLDEN_PIPELINES)
def test_import_model_reproduces_golden_logits_and_selects_pipeline(case, tmp_path):
    (state, expected), (network, source, dataset) = load_golden_case(case), case.split("-")
    path, x = save_training_file(state, tmp_path / "model.pth"), expected["input"]
    dataset, source = (
        {"nwucla": "nw-ucla", "coco": "ntu60"}.get(dataset, dataset),
        source if dataset == "ntu60" else None,
    )
    assert (
        feint.import_model(network, path, dataset, source=source).metadata["pipeline"]["name"] == GOLDEN_PIPELINES[case]
    )
    model = feint.import_model(network, path, dataset, source=source, pipeline="none", frames=x.shape[2])
    torch.testing.assert_close(save_and_load(model, tmp_path).predict_logits(x), expected["logits"], atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stgcn-official", "stgcnpp-pyskl", "ctrgcn-pyskl", "stgcnpp-pyskl-noise", "sgn"])
def test_import_model_reproduces_pretrained_logits_from_raw_clips(name, tmp_path):
    directory, source = get_shared_path("pretrained"), "official" if "official" in name else None
    model = feint.import_model(name.split("-")[0], directory / f"{name}.pth", "ntu60", source=source)
    model = save_and_load(model, tmp_path)
    x = feint.load_dataset(directory / "clips.npz", like=model).test[:12].x
    expected = np.load(directory / "expected.npz")[f"logits_{name}"]
    np.testing.assert_allclose(model.predict_logits(x), expected, atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("network", ["stgcn", "ctrgcn"])
def test_official_import_reproduces_logits_from_ntu_files(network, tmp_path):
    directory = get_shared_path("cases/inputs/import-official-preparation")
    path = save_training_file(load_golden_case(f"{network}-official-ntu60")[0], tmp_path / "model.pth")
    model = feint.import_model(network, path, "ntu60", source="official")
    logits = model.predict_logits(feint.load_dataset(directory / "data", like=model).test.x)
    expected = np.load(directory / "expected.npz")[f"{network}_logits"]
    np.testing.assert_allclose(logits, expected, atol=1e-4 * np.abs(expected).max(), rtol=0)


def test_import_states_what_it_assumed(tmp_path, cli):
    path = save_training_file(load_golden_case("stgcn-official-ntu60")[0], tmp_path / "model.pth")
    result = cli("import", "stgcn", path, "--dataset", "ntu60", "--out", tmp_path / "model.safetensors")
    assert re.search(r"robustbenchhar.*preparation paper with 60 frames.*--source official", result.out, re.DOTALL)
    assert result.err == ""


def test_import_model_infers_mmaction2_and_reads_class_names(tmp_path):
    path = save_training_file(make_pyskl_state(classifier="fc"), tmp_path / "model.pth")
    (tmp_path / "names.txt").write_bytes(b"\xef\xbb\xbfwave, slowly\r\n\r\n kick \r\n")
    model = feint.import_model("stgcnpp", path, classes=tmp_path / "names.txt")
    assert (model.class_names, model.metadata["pipeline"]["name"]) == (["wave, slowly", "kick"], "mmaction2-2d")
    assert str(tmp_path) not in str(model.metadata)
    assert feint.import_model("stgcnpp", path, classes="a, b").class_names == ["a", "b"]
    assert save_and_load(feint.import_model("stgcnpp", path), tmp_path).class_names == []


def test_import_model_weights_the_streams(tmp_path):
    paths = [save_training_file(make_pyskl_state(seed=seed), tmp_path / f"{seed}.pth") for seed in range(4)]
    x, streams = torch.rand(2, 3, 9, 17, 1), ("joint", "bone", "joint-motion", "bone-motion")
    pairs = zip(paths, streams, strict=True)
    logits = [feint.import_model("stgcnpp", path, streams=[stream]).predict_logits(x) for path, stream in pairs]
    ensemble = save_and_load(feint.import_model("stgcnpp", paths), tmp_path)
    torch.testing.assert_close(ensemble.predict_logits(x), logits[0] + logits[1] + (logits[2] + logits[3]) / 2)
    ensemble = feint.import_model("stgcnpp", paths[1::-1], streams=streams[1::-1], weights=[3, 2])
    torch.testing.assert_close(ensemble.predict_logits(x), 3 * logits[1] + 2 * logits[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": "stgcn"}, "keys are those of stgcnpp"),
        ({"source": "official"}, "source pyskl, but --source is official"),
        ({"dataset": "ntu120"}, "60 classes, but --dataset ntu120 has 120"),
        ({"dataset": "ucf101"}, "Unknown data set.*--classes"),
        ({"classes": ["a", "b"]}, "60 classes, but --classes has 2"),
        ({"classes": "a,A"}, "'a' more than once"),
        ({"classes": "absent.txt"}, "absent.txt"),
        ({"layout": "coco17"}, "25 joints, but --layout coco17 has 17"),
        ({"protocol": "xset"}, "xsub60, xview60"),
        ({"streams": ["joint", "bone"]}, "one --stream for each"),
        ({"streams": ["bones"]}, "Did you mean 'bone'"),
        ({"weights": [-1]}, "weights"),
        ({"pipeline": "none"}, "needs --frames"),
        ({"pipeline": "pyskl"}, "Unknown pipeline"),
        ({"beat_heads": ["head.pth"]}, "need the source robustbenchhar"),
    ],
)
def test_import_model_rejects_options_that_do_not_fit(options, message, ntu_path):
    with pytest.raises(feint.FeintError, match=message):
        feint.import_model(**{"network": "stgcnpp", "checkpoints": ntu_path, "dataset": "ntu60"} | options)


def test_import_model_rejects_ambiguous_third_channel_and_unequal_streams(ntu_path, tmp_path):
    path = save_training_file(make_pyskl_state(33), tmp_path / "mediapipe.pth")
    with pytest.raises(feint.FeintError, match=r"depth or a confidence.*--pipeline"):
        feint.import_model("stgcnpp", path)
    assert feint.import_model("stgcnpp", path, pipeline="pyskl-2d").domain.auxiliary_count == 1
    with pytest.raises(feint.FeintError, match="cannot form an ensemble"):
        feint.import_model("stgcnpp", [ntu_path, path])


def test_load_dataset_follows_imported_protocol_in_ntu_files(ntu_path):
    directory = get_shared_path("cases/inputs/import-cross-view/data")
    model = feint.import_model("stgcnpp", ntu_path, "ntu60", protocol="xview")
    names = feint.load_dataset(directory, like=model).test.names
    assert [name[4:8] for name in names] == ["C001", "C001"]
    with pytest.raises(feint.FeintError, match="trained under protocol xview60"):
        feint.load_dataset(directory, like=model, protocol="xsub60")


def test_load_dataset_follows_protocol_from_checkpoint_name_in_pyskl_file(ntu_path, tmp_path):
    keypoints = np.random.default_rng(0).normal(size=(3, 1, 5, 25, 3))
    records = [{"frame_dir": name, "label": index, "keypoint": keypoints[index]} for index, name in enumerate("abc")]
    split = {"xsub_train": ["a", "b"], "xsub_val": ["c"], "xview_train": ["a", "c"], "xview_val": ["b"]}
    (tmp_path / "ntu60.pkl").write_bytes(pickle.dumps({"split": split, "annotations": records}))
    model = feint.import_model("stgcnpp", ntu_path.rename(tmp_path / "stgcnpp_ntu60-xview-3d.pth"), "ntu60")
    assert feint.load_dataset(tmp_path / "ntu60.pkl", like=model).test.y.tolist() == [1]


def test_match_classes_equates_ntu_codes_and_descriptions():
    assert match_classes(list_action_names(60), NTU_ACTION_DESCRIPTIONS) == list(range(60))
    assert match_classes(["Clapping", "a060"], list_action_names(60)) == [9, 59]


def test_guide_takes_checkpoint_and_keypoints_to_report(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    state, class_names = make_pyskl_state(), ("wave", "kick")
    for label, name in enumerate(class_names):
        for index in range(3):
            motion = make_keypoints(frame_count=8 + index, scale=720, seed=index)
            motion[..., 0] += 1000 * label
            write_files(tmp_path / "keypoints/test" / name, format_mmpose(motion, f"take{index}"))
    Path("label_map.txt").write_text("\n".join(class_names))
    # Places the decision boundary between the two classes' logits, in place of training.
    model = feint.import_model("stgcnpp", save_training_file(state, Path("epoch_16.pth")), classes="label_map.txt")
    data = feint.load_dataset("keypoints", preparation="none", image_size=(1280, 720))
    x, is_kick = data.test.x, data.test.y == data.class_names.index("kick")
    x[:, :2] /= torch.tensor([1280, 720]).view(2, 1, 1, 1)
    margins = model.predict_logits(x).diff()[:, 0]
    sign = (margins[is_kick].mean() - margins[~is_kick].mean()).sign()
    state["cls_head.fc_cls.weight"] *= sign
    state["cls_head.fc_cls.bias"][0] = sign * margins.mean()
    save_training_file(state, Path("epoch_16.pth"))

    markdown = GUIDE_PATH.read_text(encoding="utf-8")
    Path("study.toml").write_text(re.findall(r"```toml.*?\n(.*?)```", markdown, re.DOTALL)[0])
    for line in "".join(re.findall(r"```console.*?\n(.*?)```", markdown, re.DOTALL)).splitlines():
        assert "chance" not in cli(*shlex.split(line)[1:]).err
    assert "mifgsm" in Path("report/report.html").read_text(encoding="utf-8")
