"""Classes, splits and joint order of data sets that are read from directories and tables."""

import json
import math
import os
import pickle
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from support import make_standing_clip, write_ntu

import feint
from feint.report.escaping import strip_control_characters
from feint.storage.atomic import write_text

JOINT_OFFSETS = {"Left": "1 0 0", "Right": "-2 0 0", "Head": "0 3 0"}
BONE_DIRECTIONS = {"arm": "1 0 0", "hand": "0 1 0", "leg": "0 0 1"}


def write_bvh(path, joint_names=("Left", "Right"), clip_id=1):
    """Write a clip whose root moves by `clip_id` along x."""
    joints = "".join(
        f"JOINT {name}\n{{\nOFFSET {JOINT_OFFSETS[name.split(':')[-1]]}\nCHANNELS 3 Zrotation Xrotation Yrotation\n"
        "End Site\n{\nOFFSET 0 1 0\n}\n}\n"
        for name in joint_names
    )
    zeros = " 0" * (5 + 3 * len(joint_names))
    write_text(
        path,
        "HIERARCHY\nROOT Hips\n{\nOFFSET 0 0 0\n"
        "CHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation\n"
        f"{joints}}}\nMOTION\nFrames: 2\nFrame Time: 0.03\n1{zeros}\n{1 + clip_id}{zeros}\n",
    )


def write_amc(path, bone_names=("arm", "hand", "leg")):
    bones = "".join(
        f"begin\nname {name}\ndirection {BONE_DIRECTIONS[name]}\nlength 1\naxis 0 0 0 XYZ\nend\n" for name in bone_names
    )
    header = ":units\nlength 0.0254\n:root\norder TX TY TZ RX RY RZ\naxis XYZ\n"
    write_text(path.with_suffix(".asf"), f"{header}:bonedata\n{bones}:hierarchy\nbegin\nroot arm leg\narm hand\nend\n")
    write_text(path, "1\nroot 5 5 5 0 0 0\n2\nroot 5 5 5 0 0 0\n")


def write_png(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (4, 4)).save(path)


WRITERS = {"bvh": write_bvh, "amc": write_amc, "png": write_png}


def write_files(root, directories, suffix):
    for directory in directories:
        WRITERS[suffix](root / directory / f"x.{suffix}")


def get_class_names(data, split):
    return sorted(data.class_names[label] for label in split.labels)


def get_test_ids(data):
    return sorted(data.test.x[:, 0, -1, 0, 0].round().int().tolist())


def get_first_poses(data):
    return torch.cat([data.train.x, data.validation.x, data.test.x])[:, :, 0, :, 0].transpose(1, 2).tolist()


def make_model_stub(data, **metadata):
    module = torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(math.prod(data.domain.shape), max(data.classes, 2))
    )
    metadata = {"data": {"format": data.format, **metadata}}
    return feint.Classifier(
        module, data.domain, class_names=[*data.class_names, "other"][: module[1].out_features], metadata=metadata
    )


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(
    "directories",
    [
        ("train/run/anna", "train/walk/ben/day1", "test/walk/anna"),
        ("Fit/run", "Fit/walk", "VALIDATION/walk"),
        ("run/train", "walk/train", "walk/val"),
        ("export/train/run", "export/train/walk", "export/test/walk"),
    ],
)
def test_directories_define_class_and_split(directories, suffix, tmp_path):
    write_files(tmp_path, directories, suffix)
    data = feint.load_dataset(tmp_path)
    assert (get_class_names(data, data.train), get_class_names(data, data.test)) == (["run", "walk"], ["walk"])


@pytest.mark.parametrize("suffix", WRITERS)
def test_test_directory_as_root_defines_test_split(suffix, tmp_path):
    write_files(tmp_path, ("test/run/anna", "test/walk/anna", "test/walk/ben"), suffix)
    data = feint.load_dataset(tmp_path / "test")
    assert get_class_names(data, data.test) == ["run", "walk", "walk"]


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(
    ("directories", "message"),
    [
        (("train/run", "tset/run"), "tset.* has no split"),
        (("run/train/anna", "walk/test/anna"), "ambiguous"),
        (("train/run", "train/walk", "test"), "no class"),
    ],
)
def test_ambiguous_directories_raise(directories, message, suffix, tmp_path):
    write_files(tmp_path, directories, suffix)
    with pytest.raises(feint.FeintError, match=message):
        feint.load_dataset(tmp_path)


@pytest.mark.parametrize("suffix", WRITERS)
def test_class_names_ignore_case_and_unicode_normalization(suffix, tmp_path):
    write_files(tmp_path, ("test/cafe\u0301", "test/Stra\xdfe", "train/CAF\xc9", "train/STRASSE"), suffix)
    data = feint.load_dataset(tmp_path)
    assert list(data.class_names) == ["Stra\xdfe", "caf\xe9"]
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([1, 0], [0, 1])


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems reject names that are not Unicode")
@pytest.mark.parametrize("suffix", WRITERS)
def test_class_names_escape_invalid_utf8(suffix, cli, tmp_path):
    names = [os.fsdecode(name) for name in (b"caf\xe8", b"caf\xe9")]
    write_files(tmp_path / names[0], names, suffix)
    assert r"0 caf\udce8, 1 caf\udce9" in cli("data", "info", tmp_path / names[0]).out
    write_text(tmp_path / "names.txt", names[1])
    assert (tmp_path / "names.txt").read_text() == strip_control_characters(names[1]) == r"caf\udce9"


@pytest.mark.parametrize(
    ("encoding", "label"),
    [(encoding, label) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252") for label in ("Ü", "½", "“œuf”")]
    + [("utf-8", "猫"), ("utf-16", "猫")],
)
def test_label_table_encoding_is_detected(encoding, label, tmp_path):
    write_files(tmp_path, ("a", "é"), "png")
    (tmp_path / "labels.csv").write_bytes(f"file\tlabel\r\na/x.png\tdog\r\né/x.png\t{label}\r\n".encode(encoding))
    assert list(feint.load_dataset(tmp_path).class_names) == ["dog", label]


def test_label_table_normalizes_padding_and_line_breaks(tmp_path):
    write_files(tmp_path, "abc", "png")
    write_text(tmp_path / "labels.csv", 'file,label\na/x.png,sea lion\0\nb/x.png,"sea\nlion"\nc/x.png,sea\xa0lion\n')
    assert list(feint.load_dataset(tmp_path).class_names) == ["sea lion"]


def test_bvh_joints_are_aligned_by_name(tmp_path):
    write_bvh(tmp_path / "first/walk/a.bvh")
    write_bvh(tmp_path / "first/walk/b.bvh", ("rig:Right", "rig:Left"))
    write_bvh(tmp_path / "second/walk/a.bvh", ("Right", "Left"))
    first, expected_pose = feint.load_dataset(tmp_path / "first"), [[0, 0, 0], [1, 0, 0], [-2, 0, 0]]
    assert (list(first.joint_names), get_first_poses(first)) == (["Hips", "Left", "Right"], [expected_pose] * 2)
    model = make_model_stub(first, protocol=first.protocol, joint_names=first.joint_names)
    assert get_first_poses(feint.load_dataset(tmp_path / "second", like=model)) == [expected_pose]
    write_bvh(tmp_path / "first/walk/c.bvh", ("Left", "Head"))
    with pytest.raises(feint.FeintError, match=r"c\.bvh.*Missing: Right\. Unexpected: Head"):
        feint.load_dataset(tmp_path / "first")


def test_asf_bones_are_aligned_by_name(tmp_path):
    write_amc(tmp_path / "walk/a.amc")
    write_amc(tmp_path / "walk/b.amc", ("leg", "hand", "arm"))
    assert get_first_poses(feint.load_dataset(tmp_path)) == [[[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 0, 1]]] * 2
    skeleton_path = tmp_path / "walk/b.asf"
    skeleton_path.write_text(skeleton_path.read_text().replace("arm hand", "leg hand"))
    with pytest.raises(feint.FeintError, match="parent of 'hand' to be 'arm', got 'leg'"):
        feint.load_dataset(tmp_path)


def test_by_name_split_is_independent_of_other_files(tmp_path):
    for clip_id in range(1, 21):
        write_bvh(tmp_path / f"walk/{clip_id:02}.bvh", clip_id=clip_id)
    before = feint.load_dataset(tmp_path)
    assert (before.protocol, get_test_ids(before)) == ("by-name", [3, 12, 20])
    write_bvh(tmp_path / "run/00.bvh", clip_id=100)
    (tmp_path / "walk/01.bvh").unlink()
    assert set(get_test_ids(feint.load_dataset(tmp_path))) - {100} == set(get_test_ids(before)) - {1}


@pytest.mark.parametrize("directories", [("walk", "walk"), ("train/walk", "validation/walk")])
def test_model_without_protocol_uses_every_fifth_split(directories, tmp_path):
    for clip_id in range(1, 11):
        write_bvh(tmp_path / directories[clip_id > 5] / f"{clip_id:02}.bvh", clip_id=clip_id)
    data = feint.load_dataset(tmp_path, like=make_model_stub(feint.load_dataset(tmp_path), protocol=None))
    assert (data.protocol, get_test_ids(data)) == ("every-fifth", [5, 10])


def test_automatic_protocol_does_not_override_split_directories(tmp_path):
    write_bvh(tmp_path / "train/walk/a.bvh", clip_id=1)
    write_bvh(tmp_path / "test/walk/a.bvh", clip_id=2)
    for protocol in (None, "by-name", "directories"):
        data = feint.load_dataset(tmp_path, like=make_model_stub(feint.load_dataset(tmp_path), protocol=protocol))
        assert (data.protocol, get_test_ids(data)) == ("directories", [2])


def test_automatic_split_reports_empty_test_split(tmp_path):
    write_bvh(tmp_path / "walk/01.bvh")
    assert "none of the 1 clips" in " ".join(feint.load_dataset(tmp_path).notes)


def test_pyskl_reader_resolves_protocols(cli, tmp_path):
    path = tmp_path / "annotations.pkl"
    records = [
        {"frame_dir": f"clip{label}", "label": label, "keypoint": make_standing_clip(2)[None]} for label in range(20)
    ]

    def load_records(contents, **options):
        path.write_bytes(pickle.dumps(contents))
        return feint.load_dataset(path, **options)

    unsplit = load_records(records)
    assert 0 < len(unsplit.test) < 10
    assert load_records(records[::-1]).test.labels.tolist() == unsplit.test.labels[::-1].tolist()
    old_model = make_model_stub(unsplit, protocol=None)
    assert load_records(records, like=old_model).test.labels.tolist() == [4, 9, 14, 19]

    splits = {"train1": ["clip0"], "test1": ["clip1"], "train2": ["clip1"], "test2": ["clip2", "clip3"]}
    data = load_records({"split": splits, "annotations": records}, like=old_model)
    assert (data.protocol, data.test.labels.tolist()) == ("1", [1])
    summary = json.loads(cli("data", "info", path, "--data-set", "protocol=2", "--json").out)
    assert (summary["protocol"], summary["test"]) == ("2", 2)


def test_protocols_are_resolved_and_canonical(tmp_path):
    directory = write_ntu(tmp_path / "ntu", actions=(1,), subjects=(1,))
    assert [feint.load_dataset(directory, protocol=name).protocol for name in (None, "XSub60")] == ["xsub60"] * 2
    write_amc(tmp_path / "hdm05/HDM_bd_walk_001_120.amc")
    for protocol, expected in ((None, ("present", 1)), (65, ("65", 65)), (np.int64(65), ("65", 65))):
        data = feint.load_dataset(tmp_path / "hdm05", protocol=protocol)
        assert (data.protocol, data.classes) == expected
