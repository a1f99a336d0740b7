"""The array formats: RobustBenchHAR, 2s-AGCN, CTR-GCN and npz."""

import pickle

import numpy as np
import pytest
import torch
from support import format_ntu_file, make_standing_clip
from support.motion_files import NTU_FILE_NAME, write_file

import feint
from feint.skeleton import layout
from feint.skeleton.domain import SkeletonDomain


@pytest.fixture
def ntu_clips():
    return np.random.default_rng(0).normal(size=(4, 3, 60, 25, 2)).astype(np.float32)


def test_robustbenchhar_readers_preserve_clips(ntu_clips, tmp_path):
    for name in ("classTrain", "classTest"):
        np.savez(tmp_path / f"{name}.npz", clips=ntu_clips, classes=[0, 1, 2, 70])
    data = feint.load_dataset(tmp_path, preparation="paper")
    assert (data.format, data.classes) == ("robustbenchhar", 120)
    np.testing.assert_array_equal(data.test.x, ntu_clips)

    np.savez(
        tmp_path / "adClassTrain.npz", clips=ntu_clips[..., 0].transpose(0, 2, 3, 1).reshape(4, 60, 75), classes=[0] * 4
    )
    np.testing.assert_array_equal(feint.load_dataset(tmp_path / "adClassTrain.npz").test.x, ntu_clips[..., :1])
    torch.save((torch.tensor(ntu_clips), torch.arange(4)), tmp_path / "transfer_adv_data.pt")
    np.testing.assert_array_equal(feint.load_dataset(tmp_path / "transfer_adv_data.pt").test.x, ntu_clips)


def test_agcn_reader_subsamples_frames_and_rejects_truncation(ntu_clips, tmp_path):
    for split in ("train", "val"):
        np.save(tmp_path / f"{split}_data_joint.npy", ntu_clips.repeat(5, axis=2))
        (tmp_path / f"{split}_label.pkl").write_bytes(pickle.dumps((list("abcd"), [3, 2, 1, 0])))
    data = feint.load_dataset(tmp_path)
    np.testing.assert_array_equal(data.test.x, ntu_clips)
    assert data.test.labels.tolist() == [3, 2, 1, 0]
    (tmp_path / "val_data_joint.npy").write_bytes((tmp_path / "val_data_joint.npy").read_bytes()[:-9])
    with pytest.raises(feint.FeintError, match=r"val_data_joint.*truncated"):
        feint.load_dataset(tmp_path)


def test_ctrgcn_and_pyskl_readers_match_ntu_reader(tmp_path):
    body = make_standing_clip(40)
    raw = feint.load_dataset(
        write_file(tmp_path / NTU_FILE_NAME, format_ntu_file([{1: joints} for joints in body]))
    ).train.x

    rows = np.pad(
        np.tile((body - body[0, 1]).reshape(1, 40, 75), 2), ((0, 0), (0, 9), (0, 0))
    )  # a duplicated single actor
    np.savez(
        tmp_path / "NTU120_CSub.npz", x_train=rows[:0], y_train=np.eye(120)[:0], x_test=rows, y_test=np.eye(120)[7:8]
    )
    data = feint.load_dataset(tmp_path / "NTU120_CSub.npz")
    torch.testing.assert_close(data.test.x, raw)
    assert data.test.labels.tolist() == [7]

    records = [{"frame_dir": name, "label": np.int64(1), "keypoint": body[None]} for name in "abc"]
    for protocol in (2, 4, 5):
        contents = {"split": {"xview_train": ["c"], "xsub_train": ["a"], "xsub_val": ["b"]}, "annotations": records}
        (tmp_path / "ntu.pkl").write_bytes(pickle.dumps(contents, protocol))
        data = feint.load_dataset(tmp_path / "ntu.pkl")
        torch.testing.assert_close(data.test.x, raw)
        assert data.skipped == {"in neither split": 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_train": np.array([1, 2]), "class_names": np.array(["a", "b"])}, "count from 0"),
        ({"x_test": np.ones((2, 3, 4, 4, 1))}, "x_test"),
        ({"x_train": np.ones((2, 4, 5, 3))}, "x_train"),
        ({"y_test": np.array([0.5, 1])}, "integers"),
        ({"lengths_test": np.array([1, 5])}, "lengths_test"),
        ({"names_test": np.array(["a"])}, "names_test"),
        ({"layout": "coco17"}, "differ"),
        ({"image_unit": "inch"}, "inch"),
        ({"parents": np.array([1, 2, 0])}, "not a tree"),
        ({"class_names": np.array(["a", None])}, "pickled objects"),
    ],
)
def test_npz_reader_reports_invalid_arrays(change, message, tmp_path):
    x, y = np.ones((2, 3, 4, 3, 1)), np.array([0, 1])
    np.savez(
        tmp_path / "own.npz", **{"x_train": x, "y_train": y, "x_test": x, "y_test": y, "parents": [-1, 0, 1]} | change
    )
    with pytest.raises(feint.FeintError, match=message) as error:
        feint.load_dataset(tmp_path / "own.npz")
    assert "own.npz" in str(error.value)


def write_gcn_arrays(directory, name, x):
    np.save(directory / name, x)
    contents = [f"clip{index}" for index in range(len(x))], list(range(len(x)))
    (directory / f"{name.partition('_')[0]}_label.pkl").write_bytes(pickle.dumps(contents))


def test_agcn_reader_treats_unprepared_arrays_as_raw(tmp_path):
    body = make_standing_clip(7)
    x = np.pad(body.transpose(2, 0, 1)[None, ..., None], [(0, 0), (0, 0), (0, 5), (0, 0), (0, 1)])
    write_gcn_arrays(tmp_path, "test_data.npy", x)
    data = feint.load_dataset(tmp_path, preparation="none")
    assert (data.domain.preparation, data.test.names) == ("none", ["clip0"])
    np.testing.assert_allclose(data.test.x, x[:, :, :7], atol=1e-6)
    prepared = feint.load_dataset(tmp_path, frames=7).test.x[0, ..., 0].permute(1, 2, 0)
    np.testing.assert_allclose(prepared, body - body[0, 1], atol=1e-5)


@pytest.mark.parametrize(("name", "y_sign"), [("val_data.npy", 1), ("val_data_joint.npy", -1)])
def test_agcn_reader_restores_kinetics_fractions_for_a_model(name, y_sign, tmp_path):
    fractions = np.random.default_rng(0).uniform(0.1, 0.9, (2, 3, 4, 18, 2))
    x = fractions.copy()
    x[:, 0], x[:, 1] = x[:, 0] - 0.5, (x[:, 1] - 0.5) * y_sign
    write_gcn_arrays(tmp_path, name, x)
    data = feint.load_dataset(tmp_path, preparation="none")
    np.testing.assert_allclose(data.test.x, x, atol=1e-6)
    assert (data.domain.layout, data.domain.auxiliary_count) == (layout.COCO_18, 1)
    domain = SkeletonDomain(**data.domain.model_dump() | {"image_unit": "fraction"})
    np.testing.assert_allclose(feint.load_dataset(tmp_path, like=domain).test.x, fractions, atol=1e-6)


def test_agcn_reader_notes_an_unknown_joint_tree(ntu_clips, tmp_path):
    write_gcn_arrays(tmp_path, "val_data_joint.npy", ntu_clips[:, :, :, :9])
    assert "No named layout has 9 joints" in feint.load_dataset(tmp_path).notes[0]


def test_robustbenchhar_reader_takes_the_clean_clips_of_an_attack(ntu_clips, tmp_path):
    np.savez(tmp_path / "AdExamples.npz", clips=ntu_clips + 1, oriClips=ntu_clips, classes=[0] * 4)
    np.testing.assert_array_equal(feint.load_dataset(tmp_path).test.x, ntu_clips)


@pytest.mark.parametrize("channel_count", [2, 3])
@pytest.mark.parametrize("axes", ["NCTVM", "NMTVC", "NTVC", "NCTV"])
def test_npz_reader_infers_axes_and_channels(axes, channel_count, tmp_path):
    x = np.random.default_rng(0).random((2, 3, 6, 17, 1), np.float32)
    x[:, :2] *= 500
    x = x[:, :channel_count]
    np.savez(tmp_path / "a.npz", x_test=np.einsum(f"NCTVM->{axes}", x), y_test=[0, 1], layout="coco17")
    data = feint.load_dataset(tmp_path)
    np.testing.assert_array_equal(data.test.x, x)
    assert (data.domain.auxiliary_count, data.domain.image_unit) == (channel_count - 2, "pixel")


def test_npz_reader_applies_lengths_names_and_units(ntu_clips, tmp_path):
    keys = {"channels": "xyc", "image_unit": "fraction", "image_size": (64, 48), "names_test": list("abcd")}
    np.savez(tmp_path / "a.npz", x_test=ntu_clips, y_test=[0] * 4, lengths_test=[60, 9, 60, 60], **keys)
    with pytest.raises(feint.FeintError, match="ntu25, body25"):
        feint.load_dataset(tmp_path)
    data = feint.load_dataset(tmp_path, layout="body25")
    ntu_clips[1, :, 9:] = 0
    np.testing.assert_array_equal(data.test.x, ntu_clips)
    domain = data.domain
    assert (domain.preparation, domain.auxiliary_count, domain.image_size) == ("none", 1, (64, 48))
    assert data.test.names == list("abcd")
