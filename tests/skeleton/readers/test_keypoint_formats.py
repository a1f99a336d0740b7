"""The readers of pose estimators' JSON, text and array files."""

import json
from functools import partial

import numpy as np
import pytest
from support import get_shared_path
from support import keypoint_files as files
from support.keypoint_files import load_clips, make_keypoints, write_files
from support.reader_samples import make_png

import feint
from feint.skeleton.layout import LAYOUTS

FORMATS = [
    ("openpose", files.format_openpose, "body25", "pixel", ""),
    ("openpose", partial(files.format_openpose, key="pose_keypoints"), "coco18", "fraction", ""),
    ("mmpose", files.format_mmpose, "coco17", "pixel", ".json"),
    ("mmpose", partial(files.format_mmpose, is_demo=True), "coco17", "pixel", ".json"),
    ("mmskeleton", partial(files.format_mmskeleton, category_id=-1), "coco17", "pixel", ".json"),
    (
        "kinetics-skeleton",
        partial(files.format_kinetics, first_index=0, label="", label_index=""),
        "coco18",
        "fraction",
        ".json",
    ),
    ("yolo-pose", files.format_yolo, "coco17", "fraction", ""),
    ("yolo-pose", partial(files.format_yolo, suffixes=(" 0.9", " 0.8")), "coco17", "fraction", ""),
]


@pytest.mark.parametrize(("format_name", "format_files", "layout", "unit", "suffix"), FORMATS)
def test_reader_tracks_persons_among_rendered_images(format_name, format_files, layout, unit, suffix, tmp_path):
    motion = make_keypoints(12, 2, LAYOUTS[layout].joint_count, scale=250 if unit == "pixel" else 1)
    motion[3] = 0
    swapped = motion.copy()
    swapped[1::2] = motion[1::2, ::-1]
    names = ["train/kick/a", "train/kick/a_2", "test/wave/b"]
    for name in names:
        write_files(
            tmp_path, format_files(swapped, name) | {f"{name}_{i}_rendered.png": make_png(1) for i in range(15)}
        )
    write_files(tmp_path, {"config.json": '{"fps": 30}', "notes.txt": "Recorded indoors", "a.mp4": b"\0"})
    data, clips = load_clips(tmp_path)
    domain = data.domain
    assert (data.format, domain.layout, domain.image_unit) == (format_name, LAYOUTS[layout], unit)
    assert (domain.coordinate_count, domain.auxiliary_count, list(data.test.names)) == (2, 1, [names[2] + suffix])
    for name in names:
        assert clips[name + suffix][0] == name.split("/")[1]
        np.testing.assert_allclose(clips[name + suffix][1], motion, rtol=1e-6)


def test_openpose_does_not_take_clip_directories_for_classes(tmp_path):
    for name in ("kick/a/a", "kick/b/b"):
        write_files(tmp_path, files.format_openpose(make_keypoints(joint_count=25), name))
    data, clips = load_clips(tmp_path, image_size="640x480")
    assert (list(data.class_names), sorted(clips), data.domain.image_size) == (
        ["kick"],
        ["kick/a/a", "kick/b/b"],
        (640, 480),
    )


def test_kinetics_keeps_frame_indices_and_reads_label_files(tmp_path):
    motion = make_keypoints(joint_count=18)
    write_files(tmp_path, files.format_kinetics(motion, "kinetics_train/a"))
    write_files(tmp_path, files.format_kinetics(motion, "kinetics_val/b", label="", label_index=""))
    write_files(tmp_path, {"kinetics_val_label.json": json.dumps({"b": {"label": "kick", "label_index": 0}})})
    data, clips = load_clips(tmp_path)
    assert (list(data.class_names), list(data.test.names)) == (["kick", "1", "wave"], ["kinetics_val/b.json"])
    np.testing.assert_allclose(clips["kinetics_val/b.json"][1], np.concatenate([0 * motion[:1], motion]), rtol=1e-6)
    write_files(tmp_path, {"kinetics_train_label.json": json.dumps({"a": {"label": "kick", "label_index": 0}})})
    with pytest.raises(feint.FeintError, match=r"a\.json has label_index 2"):
        feint.load_dataset(tmp_path)


def test_mmskeleton_names_categories_by_their_directories(tmp_path):
    for name, category_id in (("wave/a", 0), ("kick/a", 1)):
        write_files(tmp_path, files.format_mmskeleton(make_keypoints(scale=200), name, category_id))
    data = feint.load_dataset(tmp_path)
    assert (list(data.class_names), data.domain.image_size) == (["wave", "kick"], (340, 256))


@pytest.mark.parametrize("convert", [np.asarray, np.transpose, lambda clip: clip.reshape(len(clip), -1)])
def test_npy_clips_have_any_length_and_axis_order(convert, tmp_path):
    motions = {"kick/a.npy": make_keypoints(25, 1, 25), "wave/a.npy": make_keypoints(30, 1, 25)}
    for name, motion in motions.items():
        (tmp_path / name).parent.mkdir()
        np.save(tmp_path / name, convert(motion[:, 0]))
    for options, message in [({}, "ntu25, body25"), ({"layout": "body25"}, "depth or a confidence")]:
        with pytest.raises(feint.FeintError, match=message):
            feint.load_dataset(tmp_path, **options)
    data, clips = load_clips(tmp_path, layout="body25", channels="xyc")
    assert (data.format, data.domain.auxiliary_count, data.domain.image_unit) == ("npy-clips", 1, "fraction")
    for name, motion in motions.items():
        np.testing.assert_allclose(clips[name][1][: len(motion)], motion, rtol=1e-6)


def test_npy_clips_do_not_take_a_batch_for_persons(tmp_path):
    np.save(tmp_path / "a.npy", make_keypoints(8, 40, scale=500))
    with pytest.raises(feint.FeintError, match="persons or clips"):
        feint.load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"a_000000000000_keypoints.json": '{"people": [{"pose_keypoints_2d": [1, 2]}]}'}, "triples"),
        ({"a_000000000000_keypoints.json": "[" * 100_000}, "recursion limit"),
        ({"a_000000000000_keypoints.json": "{}"}, "'people' is missing"),
        ({f"a_{i:012}_keypoints.json": '{"people": []}' for i in (0, 10**9)}, "the limit is 100,000"),
        (files.format_kinetics(make_keypoints(joint_count=18), first_index=10**9), "the limit is 100,000"),
        (
            files.format_kinetics(make_keypoints(joint_count=18), first_index=-2),
            "'frame_index' to be an integer from 0",
        ),
        (files.format_mmpose(make_keypoints()) | files.format_mmpose(make_keypoints(joint_count=18), "b"), "18 joints"),
        (files.format_yolo(make_keypoints()) | {"a_2.txt": "0 0.5 0.5 0.1 0.1\n"}, "line 1"),
    ],
)
def test_reader_names_the_invalid_file_and_the_cause(contents, message, tmp_path):
    with pytest.raises(feint.FeintError, match=f"{tmp_path.name}.[ab].*{message}"):
        feint.load_dataset(write_files(tmp_path, contents))


@pytest.mark.parametrize(
    "other_files",
    [
        files.format_yolo(make_keypoints(2).round() + 1, "cat/a"),  # annotations, with visibility flags
        files.format_table(make_keypoints(), "features"),
        files.format_npy(make_keypoints(), "landmarks"),
        {"coco.json": json.dumps({"annotations": [{"category_id": 1, "keypoints": [], "num_keypoints": 0}]})},
    ],
)
def test_detection_leaves_image_data_sets_to_their_reader(other_files, tmp_path):
    write_files(tmp_path, other_files | {name: make_png(1) for name in ("cat/a_1.png", "dog/b_1.png")})
    assert feint.load_dataset(tmp_path).format == "image-folder"


@pytest.mark.parametrize(
    ("case", "clip_count", "joint_count"),
    [
        ("openpose-body25", 2, 25),
        ("kinetics-skeleton", 4, 18),
        ("mmskeleton-json", 2, 17),
        ("mediapipe-csv/per-clip", 2, 33),
        ("mediapipe-csv/one-table/coords.csv", 4, 33),
    ],
)
def test_reported_case_loads(case, clip_count, joint_count):
    data = feint.load_dataset(get_shared_path(f"cases/inputs/{case}"))
    assert (len(data), len(data.class_names), data.domain.layout.joint_count) == (clip_count, 2, joint_count)
    assert data.domain.auxiliary_count == 1
