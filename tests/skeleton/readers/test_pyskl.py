"""pyskl annotation pickles."""

import pickle

import numpy as np
import pytest

import feint
from feint.skeleton import layout
from feint.skeleton.domain import SkeletonDomain


def make_record(name, joint_count=17, **fields):
    points = np.random.default_rng(0).uniform(1, 100, (1, 3, joint_count, 2)).astype(np.float32)
    scores = np.full((1, 3, joint_count), 0.5)
    scores[..., 5] = 0.005
    return {
        "frame_dir": name,
        "label": 1,
        "keypoint": points,
        "keypoint_score": scores,
        "img_shape": (100, 200),
    } | fields


def write_pickle(path, contents):
    path.write_bytes(pickle.dumps(contents))
    return path


@pytest.mark.parametrize("joint_count", [17, 18, 33])
def test_pyskl_reader_keeps_pixels_and_confidence(joint_count, tmp_path):
    record = make_record("a", joint_count)
    data = feint.load_dataset(write_pickle(tmp_path / "a.pkl", record), preparation="none")
    domain, x = data.domain, data.test.x[0, ..., 0].permute(1, 2, 0)
    assert (domain.auxiliary_count, domain.image_unit, domain.image_size) == (1, "pixel", (200, 100))
    np.testing.assert_array_equal(x[..., :2], record["keypoint"][0])
    np.testing.assert_allclose(x[..., 2], record["keypoint_score"][0])
    assert data.test.names == ["a"]


def test_pyskl_reader_scales_2d_keypoints_for_a_model_with_three_coordinates(tmp_path):
    record, domain = make_record("a"), SkeletonDomain(layout=layout.COCO, frames=3, persons=2, preparation="clip")
    data, points = feint.load_dataset(write_pickle(tmp_path / "2d.pkl", [record]), like=domain), record["keypoint"]
    np.testing.assert_allclose(data.train.x[0, :2, 0, 3, 0], (points[0, 0, 3] - points[0, 0, 0]) / (100, 50), atol=1e-6)
    assert (data.domain.coordinate_count, data.domain.image_unit) == (3, None)
    assert not data.train.x[:, 2].any()
    assert not data.train.x[:, :, :, 5].any()


def test_pyskl_reader_finds_confidence_on_the_last_axis(tmp_path):
    record = make_record("a", 25, img_shape=None)
    record["keypoint"] = np.concatenate([record["keypoint"], record.pop("keypoint_score")[..., None]], -1)
    domain = feint.load_dataset(write_pickle(tmp_path / "a.pkl", [record])).domain
    assert (domain.layout, domain.auxiliary_count, domain.image_size) == (layout.BODY_25, 1, None)


def test_pyskl_reader_takes_the_split_from_file_names_or_a_test_list(tmp_path):
    records = [make_record(name) for name in "abc"]
    write_pickle(tmp_path / "own_train.pkl", records[:1])
    test_path = write_pickle(tmp_path / "own_val.pkl", records[1:])
    data = feint.load_dataset(tmp_path)
    assert (data.train.names, data.test.names, feint.load_dataset(test_path).test.names) == (
        ["a"],
        ["b", "c"],
        ["b", "c"],
    )
    path = write_pickle(tmp_path / "all.pkl", {"split": {"xsub_val": ["a", "c"]}, "annotations": records})
    assert feint.load_dataset(path, protocol="xsub60").test.names == ["a", "c"]
    with pytest.raises(feint.FeintError, match="several"):
        feint.load_dataset(tmp_path)


def test_pyskl_reader_rejects_kinetics_records(tmp_path):
    with pytest.raises(feint.FeintError, match="Kinetics"):
        feint.load_dataset(write_pickle(tmp_path / "a.pkl", [{"frame_dir": "a", "label": 1, "frame_inds": [0]}]))
