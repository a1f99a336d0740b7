"""BVH files."""

import numpy as np
import pytest
import scipy
from support.motion_files import BVH, concatenate_inputs, write_file

import feint
from feint.skeleton.readers.bvh import read_bvh


def test_bvh_reader_labels_files_by_directory(tmp_path):
    for name in ("train/walk/a", "train/run/b", "test/walk/c"):
        write_file(tmp_path / f"{name}.BVH", BVH)
    data = feint.load_dataset(tmp_path)
    assert (data.class_names, data.train.labels.tolist(), data.test.labels.tolist()) == (["run", "walk"], [0, 1], [1])


@pytest.mark.parametrize("order", ["XYZ", "ZXY", "YZX"])
def test_read_bvh_replaces_offsets_with_position_channels(order, tmp_path):
    rows = np.random.default_rng(0).uniform(-90, 90, (2, 8))
    header = BVH.partition("1 2 3")[0].replace("3 Zrotation Yrotation Xrotation", "2 Zposition Yposition")
    header = header.replace("Zrotation Yrotation Xrotation", " ".join(f"{axis}rotation" for axis in order))
    positions = read_bvh(write_file(tmp_path / "a.bvh", header + "\n".join(" ".join(map(str, row)) for row in rows)))[0]
    rotations = scipy.spatial.transform.Rotation.from_euler(order, rows[:, 3:6], degrees=True)
    np.testing.assert_allclose(positions[:, 1], rows[:, :3] + rotations.apply([(2, row[7], row[6]) for row in rows]))


def test_bvh_reader_centers_on_a_root_at_the_origin(tmp_path):
    data = feint.load_dataset(write_file(tmp_path / "a.bvh", BVH.replace("1 2 3 0", "0 0 0 0")), frames=2)
    np.testing.assert_allclose(concatenate_inputs(data)[0, :, 1, 0, 0], (1, 2, 3))
    data = feint.load_dataset(write_file(tmp_path / "b.bvh", BVH.replace("1 2 3", "0 0 0")), preparation="none")
    x = concatenate_inputs(data)
    assert x[:, :, :, 0].abs().max() < 1e-9
    assert data.domain.get_perturbation_mask(x)[:, 0, :, 0].all()


def test_bvh_reader_accepts_only_one_surplus_row(tmp_path):
    data = feint.load_dataset(write_file(tmp_path / "a.bvh", BVH.replace("Frames: 2", "Frames: 1")), preparation="none")
    assert (data.domain.frames, data.repaired) == (2, {"one frame more than the header declares": 1})
    with pytest.raises(feint.FeintError, match="expected 0 frames, got 2"):
        feint.load_dataset(write_file(tmp_path / "b.bvh", BVH.replace("Frames: 2", "Frames: 0")))
