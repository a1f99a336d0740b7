"""Kinetics-skeleton, mmskeleton and MMPose, which write one JSON file for each clip."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from feint.core.reader import Reader, match_file_names
from feint.errors import FeintError, wrap_read_errors
from feint.skeleton.readers.base import DataOptions, RawDataset
from feint.skeleton.readers.detection import prefer_to_images
from feint.skeleton.readers.factory import make_skeleton_reader
from feint.skeleton.readers.json_files import load_json, lowercase_keys, make_json_selector, pause_garbage_collection
from feint.skeleton.readers.recordings import OPTION_NAMES, Recording, assemble_dataset, parse_files
from feint.skeleton.readers.tracking import DEFAULT_PERSON_LIMIT, track_persons
from feint.storage.class_directories import IS_TEST

KINETICS_LABEL_PATTERN = r".*(train|val|test)_label\.json"
MMSKELETON_CHANNELS = {"x": "x", "y": "y", "z": "z", "score": "c", "confidence": "c", "visibility": "c"}


def read_kinetics(root: Path, files: list[Path], options: DataOptions) -> RawDataset:
    """Read Kinetics-skeleton's clips. `DIRECTORY_label.json` labels the clips in `DIRECTORY`."""
    label_paths = match_file_names(KINETICS_LABEL_PATTERN, files)
    labels: dict[Path, tuple[int | None, str | None]] = {}
    for path in label_paths:
        with wrap_read_errors(path, "Kinetics-skeleton labels"):
            directory = path.with_name(path.name[: -len("_label.json")])
            for name, entry in load_json(path).items():
                labels[directory / f"{name}.json"] = _parse_kinetics_label(lowercase_keys(entry))

    def apply_label(recording: Recording) -> Recording:
        class_index, class_name = labels.get(recording.path, (None, None))
        if class_index is None:
            return recording
        if recording.class_index not in (None, class_index):
            raise FeintError(
                f"{recording.path} has label_index {recording.class_index}, but its label file has {class_index}."
            )
        return replace(recording, class_index=class_index, class_name=class_name or recording.class_name)

    clip_paths = [file for file in files if file not in label_paths]
    recordings = _read_recordings(_parse_kinetics, "a Kinetics-skeleton clip", clip_paths, options)
    return assemble_dataset(
        root, (recording and apply_label(recording) for recording in recordings), options, image_unit="fraction"
    )


def read_mmskeleton(root: Path, files: list[Path], options: DataOptions) -> RawDataset:
    """Read mmskeleton's clips, labeled by `category_id`."""
    recordings = _read_recordings(_parse_mmskeleton, "an mmskeleton clip", files, options)
    return assemble_dataset(root, recordings, options, default_layout="body25", image_unit="pixel")


def read_mmpose(root: Path, files: list[Path], options: DataOptions) -> RawDataset:
    """Read MMPose's predictions for videos, labeled by their directories."""
    return assemble_dataset(root, _read_recordings(_parse_mmpose, "MMPose output", files, options), options)


def _read_recordings(
    parse: Callable[[Path, Any, int | None], Recording | None], expected: str, files: list[Path], options: DataOptions
) -> Iterator[Recording | None]:
    return parse_files(partial(_parse_file, parse, expected, options.persons), files, files)


def _parse_file(
    parse: Callable[[Path, Any, int | None], Recording | None], expected: str, person_limit: int | None, path: Path
) -> Recording | None:
    with wrap_read_errors(path, expected), pause_garbage_collection():
        contents = load_json(path)
        return parse(path, lowercase_keys(contents) if isinstance(contents, dict) else contents, person_limit)


def _has_any_key(contents: Any, *keys: str) -> bool:
    """Distinguish a clip, which may be malformed, from an unrelated JSON file such as a configuration."""
    return isinstance(contents, dict) and any(key in contents for key in keys)


def _parse_class_index(value: Any, key: str) -> int | None:
    if value in (None, "", -1):
        return None
    if isinstance(value, bool) or not float(value).is_integer() or float(value) < 0:
        raise ValueError(f"expected '{key}' to be an integer from 0, got {value!r}")
    return int(float(value))


def _parse_kinetics_label(record: dict[str, Any]) -> tuple[int | None, str | None]:
    return _parse_class_index(record.get("label_index"), "label_index"), str(record.get("label") or "") or None


def _append_scores(coordinates: Any, scores: list[Any]) -> np.ndarray:
    """Join (detections, joints, axes) coordinates, whose last two axes may be flattened, and their scores."""
    points, confidences = np.array(coordinates, float), np.array(scores, float)
    if not len(points):
        return points
    points = points.reshape(len(points), -1, 2) if points.ndim == 2 else points
    if points.shape[:2] != confidences.shape:
        raise ValueError(f"expected {points.shape[1]} scores for each person, got shape {confidences.shape[1:]}")
    return np.concatenate([points, confidences[..., None]], -1)


def _parse_kinetics(path: Path, contents: Any, person_limit: int | None) -> Recording | None:
    if not _has_any_key(contents, "data", "label_index"):
        return None
    persons, frame_indices, frame_count = [], [], 0
    for frame in map(lowercase_keys, contents["data"]):
        skeletons = [*map(lowercase_keys, frame["skeleton"])]
        if len(skeletons) > (limit := person_limit or DEFAULT_PERSON_LIMIT):  # the data set's own rule
            skeletons = sorted(skeletons, key=lambda person: -sum(person["score"]))[:limit]
        persons += skeletons
        frame_indices += [frame["frame_index"]] * len(skeletons)
        frame_count = max(frame_count, frame["frame_index"] + 1)  # the official readers do not subtract 1 either
    points = _append_scores([person["pose"] for person in persons], [person["score"] for person in persons])
    motion, reason = track_persons(points, frame_indices, frame_count, path, person_limit)
    is_test = IS_TEST.get(path.absolute().parent.name.lower().rpartition("_")[2])
    return Recording(path, motion, reason, "xyc", *_parse_kinetics_label(contents), is_test)


def _parse_mmskeleton(path: Path, contents: Any, person_limit: int | None) -> Recording | None:
    if not _has_any_key(contents, "annotations", "category_id"):
        return None
    info, annotations = lowercase_keys(contents["info"]), [*map(lowercase_keys, contents["annotations"])]
    names = [name.lower() for name in info.get("keypoint_channels", ("x", "y", "score"))]
    channels = "".join(MMSKELETON_CHANNELS.get(name, "?") for name in names)
    if channels not in ("xy", "xyc", "xyz", "xyzc"):
        raise ValueError(f"expected 'keypoint_channels' to be x, y, then optionally z and score, got {names}")
    frame_indices = [annotation["frame_index"] for annotation in annotations]
    motion, reason = track_persons(
        [annotation["keypoints"] for annotation in annotations],
        frame_indices,
        max(info.get("num_frame") or 0, max(frame_indices, default=0) + 1),
        path,
        person_limit,
        [annotation.get("person_id") for annotation in annotations],
    )
    width, height = map(int, info["resolution"])
    if not (0 < width < 2**16 and 0 < height < 2**16):
        raise ValueError(f"expected 'resolution' to be a width and a height in pixels, got {info['resolution']}")
    class_index = _parse_class_index(contents.get("category_id"), "category_id")
    return Recording(path, motion, reason, channels, class_index, image_size=(width, height))


def _parse_mmpose(path: Path, contents: Any, person_limit: int | None) -> Recording | None:
    frames = contents["instance_info"] if _has_any_key(contents, "instance_info", "meta_info") else contents
    if not isinstance(frames, list) or not all(isinstance(frame, dict) for frame in frames[:1]):
        return None
    frames = [*map(lowercase_keys, frames)]
    frame_ids = [frame["frame_id"] for frame in frames]
    first_id = min(frame_ids, default=0)  # the demos count from 1, and the inferencer from 0
    instances, frame_indices = [], []
    for frame in frames:
        instances += map(lowercase_keys, frame["instances"])
        frame_indices += [frame["frame_id"] - first_id] * len(frame["instances"])
    points = _append_scores(*([instance[key] for instance in instances] for key in ("keypoints", "keypoint_scores")))
    track_ids = [instance.get("track_id") for instance in instances]
    frame_count = max(frame_ids, default=0) - first_id + 1
    motion, reason = track_persons(points, frame_indices, frame_count, path, person_limit, track_ids)
    return Recording(path, motion, reason, "xyzc" if points.shape[-1] == 4 else "xyc")


def _make_reader(key_pattern: str, read_raw: Callable[[Path, list[Path], DataOptions], RawDataset]) -> Reader:
    selector = make_json_selector(key_pattern)
    return prefer_to_images(
        make_skeleton_reader(selector, read_raw, OPTION_NAMES), lambda files: bool(selector(Path(), files))
    )


KINETICS = _make_reader(r'(?=.*"frame_index")(?=.*"skeleton")', read_kinetics)
MMSKELETON = _make_reader(r'(?=.*"keypoint_channels")|(?=.*"frame_index")(?=.*"keypoints")', read_mmskeleton)
MMPOSE = _make_reader(r'(?=.*"frame_id")(?=.*"instances")', read_mmpose)
