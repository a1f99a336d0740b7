"""Round trips of raw clips: source files, an attack, the export, and the reader again."""

import csv
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import format_ntu_file, make_standing_clip
from support import keypoint_files as files
from torch import nn

import feint
from feint.evaluation.attack_file import AttackFile
from feint.evaluation.sample_sources import SampleSources
from feint.loading.alignment import align_dataset
from feint.storage.artifact import load_artifact
from feint.workflows.attack import attack_to_file

NAMES = ["test/kick/a", "test/kick/b", "test/wave/a"]


def add_gaps(motion):
    """Remove a joint, a whole frame and, in other frames, each person."""
    motion[1, :, 3] = motion[2] = motion[4, 0] = motion[5:7, -1] = 0
    return motion


def write_ntu_source(directory):
    for index in range(3):  # the two bodies have the same variance, so any perturbation can change their ranking
        body = make_standing_clip(14 + index, seed=index)
        motion = add_gaps(np.stack([body, body + np.array([1, 0, 0])], 1))
        frames = [{key: joints for key, joints in enumerate(frame) if joints.any()} for frame in motion]
        files.write_files(directory, {f"raw/S001C001P003R001A05{index}.skeleton": format_ntu_file(frames)})
    return directory


def write_pyskl_source(directory, image_shapes=((480, 640),) * 3):
    records = []
    for index, image_shape in enumerate(image_shapes):
        persons = add_gaps(files.make_keypoints(8 + index, 2 - index % 2, scale=470, seed=index)).swapaxes(0, 1)
        keypoints = {
            "keypoint": persons[..., :2].astype("float32"),
            "keypoint_score": persons[..., 2].astype("float16"),
        }
        records.append({"frame_dir": f"clip{index}", "label": index, "img_shape": image_shape, **keypoints})
    split = {"xview_train": [], "xview_val": [record["frame_dir"] for record in records]}
    contents = pickle.dumps({"split": split, "annotations": records})
    return files.write_files(directory, {"clips.pkl": contents}) / "clips.pkl"


def write_openpose_source(directory):
    for index, name in enumerate(NAMES):
        motion = add_gaps(files.make_keypoints(9 + index, 2, 25, scale=500, seed=index))
        motion[:, 1, :, 0] -= 124 * motion[:, 1].any(-1)  # closer together than the budget, so positions are ambiguous
        motion[[0, -1]] = 0
        files.write_files(directory, files.format_openpose(motion, name))
    return directory


def write_csv_source(directory, joint_count=33, channel_count=4, scale=1, names=NAMES):
    for index, name in enumerate(names):
        motion = add_gaps(files.make_keypoints(8 + index, 1, joint_count, channel_count, scale, seed=index))
        files.write_files(directory, files.format_table(motion, name))
    return directory


def attack_source(source_path, output_path, eps, preparation="none"):
    data = feint.load_dataset(source_path, preparation=preparation)
    model = feint.Classifier(
        nn.Sequential(nn.Flatten(), nn.Linear(np.prod(data.domain.shape), max(data.classes, 2))), data.domain
    )
    inputs = align_dataset({"model": model}, data)
    attack_to_file(feint.attacks.Noise(), inputs, feint.Linf(eps), output_path, checks=False)
    return data


def load_test_clips(path, **options):
    data = feint.load_dataset(path, preparation="none", **options)
    assert len(data) == len(data.test)
    return dict(zip(data.test.names, zip(data.test.x, (data.class_names[y] for y in data.test.labels))))  # noqa: B905


@pytest.mark.parametrize(
    ("write_source", "eps", "output_name"),
    [
        (write_ntu_source, 0.3, "out"),
        (write_pyskl_source, 3, "out"),
        (write_openpose_source, 20, "out"),
        (write_csv_source, 0.01, "out"),
        (lambda directory: write_csv_source(directory, 17, 2, 500), 3, "out"),
    ],
    ids=["ntu", "pyskl", "openpose", "mediapipe", "plain-csv"],
)
@pytest.mark.parametrize("is_npz", [False, True])
def test_export_reads_back_unchanged(write_source, eps, output_name, is_npz, tmp_path):
    path, output_path = tmp_path / "adv.safetensors", tmp_path / ("out.npz" if is_npz else output_name)
    data = attack_source(write_source(tmp_path / "source"), path, eps)
    feint.export(path, output_path, format=None if is_npz else "source")
    file, exported = AttackFile.load(path), load_test_clips(output_path)
    assert sorted(exported) == sorted(data.test.names)
    for name, label, expected in zip(file.sources.names, file.labels, next(file.iterate_pairs())[1], strict=True):
        assert torch.equal(exported[name][0], expected)
        assert exported[name][1] == data.class_names[label]
    domain = feint.load_dataset(output_path, preparation="none").domain
    assert domain == data.domain


def test_prepared_clips_read_back_from_npz_with_their_preparation(tmp_path):
    data = attack_source(write_ntu_source(tmp_path / "source"), tmp_path / "adv.safetensors", 0.01, "paper")
    feint.export(tmp_path / "adv.safetensors", tmp_path / "adv.npz")
    exported = feint.load_dataset(tmp_path / "adv.npz", like=data.domain)
    assert exported.domain == data.domain
    assert torch.equal(exported.test.x, load_artifact(tmp_path / "adv.safetensors", "attack").tensors["adversarial"])


def test_openpose_export_has_the_frames_of_the_source(tmp_path):
    attack_source(write_openpose_source(tmp_path / "source"), tmp_path / "adv.safetensors", 1)
    feint.export(tmp_path / "adv.safetensors", tmp_path / "out")
    expected, actual = (
        {path.relative_to(tmp_path / name) for path in (tmp_path / name).rglob("*")} for name in ("source", "out")
    )
    assert actual == expected


def test_pyskl_export_is_in_the_pixels_of_each_video(tmp_path):
    source_path = write_pyskl_source(tmp_path / "source", [(480, 640), (1080, 1920), (470, 490)])
    data = attack_source(source_path, tmp_path / "adv.safetensors", 0.01)
    assert "image_size=640x480" in feint.export(tmp_path / "adv.safetensors", tmp_path / "out.pkl")[0]
    expected, actual = (
        {record["frame_dir"]: record for record in pickle.loads(path.read_bytes())["annotations"]}
        for path in (source_path, tmp_path / "out.pkl")
    )
    assert b"numpy._core" not in (tmp_path / "out.pkl").read_bytes()
    exported = load_test_clips(tmp_path / "out.pkl", image_size="640x480")
    for name, clean in zip(data.test.names, data.test.x, strict=True):
        assert actual[name]["img_shape"] == expected[name]["img_shape"]
        assert np.array_equal(actual[name]["keypoint_score"], expected[name]["keypoint_score"])
        np.testing.assert_allclose(actual[name]["keypoint"], expected[name]["keypoint"], atol=0.031)
        assert 0.009 < (exported[name][0].double() - clean).abs().max() <= 0.01


@pytest.mark.parametrize("data_directory", ["", "wave"])
def test_clips_of_an_automatic_split_stay_test_clips(tmp_path, data_directory):
    write_csv_source(tmp_path / "source", names=[f"{name}/{index}" for name in ("kick", "wave") for index in range(12)])
    data = attack_source(tmp_path / "source" / data_directory, tmp_path / "adv.safetensors", 0.01)
    feint.export(tmp_path / "adv.safetensors", tmp_path / "out")
    prefix = "test/wave/" if data_directory else ""
    assert sorted(load_test_clips(tmp_path / "out")) == sorted(prefix + name for name in data.test.names)


@pytest.fixture
def renamed_path(tmp_path):
    """An attack file with names that are not safe as paths or as spreadsheet cells."""
    attack_source(write_csv_source(tmp_path / "source"), tmp_path / "adv.safetensors", 0.01)
    file, class_names = AttackFile.load(tmp_path / "adv.safetensors"), ["../kick", "=1+1"]
    metadata = {
        **file.metadata,
        "class_names": class_names,
        "data": {**file.metadata["data"], "class_names": class_names},
    }
    sources = SampleSources(names=["../../=a.csv", "..\\=A.csv", f"{tmp_path}/=a.csv"])
    replace(file, metadata=metadata, sources=sources).save(tmp_path / "renamed.safetensors")
    return tmp_path / "renamed.safetensors"


def test_names_cannot_leave_the_output_directory(renamed_path, tmp_path):
    output_path, existing = tmp_path / "a/b/out", set(tmp_path.rglob("*.csv"))
    assert "'../kick' is written as '_.._kick'" in feint.export(renamed_path, output_path)[0]
    assert set(tmp_path.rglob("*.csv")) - existing == set(output_path.rglob("*.csv"))
    assert len(load_test_clips(output_path)) == 3


def test_names_in_a_table_are_not_formulas(renamed_path, tmp_path):
    feint.export(renamed_path, tmp_path / "out.csv", format="csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        cells = {row[key] for row in csv.DictReader(file) for key in ("class", "clip")}
    assert {"'=1+1", "'=a.csv"} <= cells and not any(cell.startswith("=") for cell in cells)
    assert len(load_test_clips(tmp_path / "out.csv")) == 3


@pytest.mark.parametrize(
    ("write_source", "format", "message"),
    [
        (write_openpose_source, "csv", "holds one person"),
        (write_openpose_source, "ntu", "such as S001"),
        (write_csv_source, "openpose", "channels xyc, got xyzc"),
    ],
)
def test_format_that_cannot_hold_the_clips_writes_nothing(write_source, format, message, tmp_path):
    attack_source(write_source(tmp_path / "source"), tmp_path / "adv.safetensors", 0.01)
    with pytest.raises(feint.FeintError, match=message):
        feint.export(tmp_path / "adv.safetensors", tmp_path / "out", format=format)
    assert {path.name for path in tmp_path.iterdir()} == {"source", "adv.safetensors"}


def test_clip_that_reads_back_differently_fails_the_export(tmp_path):
    attack_source(write_openpose_source(tmp_path / "source"), tmp_path / "adv.safetensors", 1)
    artifact = load_artifact(tmp_path / "adv.safetensors", "attack")
    for name in ("clean", "adversarial"):  # the reader puts the person who is present in most frames first
        artifact.tensors[name][:, :, 3:, :, 0] = 0
    artifact.save(tmp_path / "adv.safetensors")
    with pytest.raises(feint.FeintError, match="is not read back"):
        feint.export(tmp_path / "adv.safetensors", tmp_path / "out")
    assert not (tmp_path / "out").exists()
