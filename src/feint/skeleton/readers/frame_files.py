"""OpenPose and YOLO-pose, which write one file for each frame."""

import os
import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from feint.core.reader import match_file_names
from feint.errors import FeintError, wrap_read_errors
from feint.names import normalize_name
from feint.skeleton.readers.array_layout import JOINT_COUNTS
from feint.skeleton.readers.base import DataOptions, RawDataset
from feint.skeleton.readers.detection import prefer_to_images, read_prefix, read_text, sample_files
from feint.skeleton.readers.factory import make_skeleton_reader
from feint.skeleton.readers.json_files import load_json, lowercase_keys
from feint.skeleton.readers.recordings import OPTION_NAMES, Recording, assemble_dataset, parse_files
from feint.skeleton.readers.tracking import track_persons
from feint.storage.class_directories import IS_TEST

OPENPOSE_PATTERN = r"(?:(.*)_)?([0-9]{1,12})_keypoints\.json"
YOLO_PATTERN = r"(.*)_([0-9]{1,12})\.txt"
YOLO_BOX_FIELD_COUNT = 5  # the class, and the box's center and size
MAX_YOLO_BYTES = 2**20


class FrameFiles(NamedTuple):
    """A clip's path, the path that labels it, and its files by frame index."""

    path: Path
    label_path: Path
    files: dict[int, str]


def read_openpose(root: Path, files: list[Path], options: DataOptions) -> RawDataset:
    """Read OpenPose's `NAME_FRAME_keypoints.json` files."""
    clips = _group_frames(root, files, OPENPOSE_PATTERN)
    recordings = parse_files(partial(_read_openpose_clip, options.persons), clips, files)
    return assemble_dataset(root, recordings, options, default_layout="body25")


def read_yolo_pose(root: Path, files: list[Path], options: DataOptions) -> RawDataset:
    """Read the `NAME_FRAME.txt` files that YOLO-pose writes for videos."""
    clips = _group_frames(root, files, YOLO_PATTERN)
    recordings = parse_files(partial(_read_yolo_clip, options.persons), clips, files)
    return assemble_dataset(root, recordings, options, image_unit="fraction")


def _group_frames(root: Path, files: list[Path], pattern: str) -> list[FrameFiles]:
    """Group files by their directory and NAME. A clip starts at its lowest frame number."""
    expression = re.compile(pattern, re.IGNORECASE)
    groups = defaultdict[tuple[str, str], dict[int, str]](dict)
    for file in map(str, files):
        directory, _, file_name = file.rpartition(os.sep)
        name, number = expression.findall(file_name)[0]
        if (other := groups[directory, name].setdefault(int(number), file)) != file:
            raise FeintError(f"{other} and {file} are both frame {int(number)} of one clip. Remove one.")
    clips = []
    for (directory, name), numbered_files in groups.items():
        path, first_number = Path(directory, name or "_"), min(numbered_files)
        indexed_files = {number - first_number: numbered_files[number] for number in sorted(numbered_files)}
        clips.append(FrameFiles(path, remove_clip_directory(root, path), indexed_files))
    return clips


def remove_clip_directory(root: Path, path: Path) -> Path:
    """Map CLASS/NAME/NAME and CLASS/NAME/labels/NAME to CLASS/NAME, so that NAME is not taken for a class."""
    if not root.is_dir():
        return path
    *directories, name = path.relative_to(root).parts
    directories = directories[:-1] if directories[-1:] == ["labels"] else directories
    class_depth = sum(normalize_name(directory) not in IS_TEST for directory in directories)
    if class_depth > 1 and name in (directories[-1], "_"):
        return root.joinpath(*directories)
    return root.joinpath(*directories, name)


def _read_openpose_clip(person_limit: int | None, clip: FrameFiles) -> Recording:
    detections: list[np.ndarray] = []
    frame_indices, track_ids = [], []
    for frame_index, file in clip.files.items():
        with wrap_read_errors(file, "OpenPose keypoints"):
            for person in map(lowercase_keys, lowercase_keys(load_json(file))["people"]):
                values = person["pose_keypoints" if "pose_keypoints" in person else "pose_keypoints_2d"]
                if not values:  # only the face or the hands were estimated
                    continue
                points = np.array(values, float)
                if points.ndim != 1 or len(points) % 3 or (detections and len(points) != len(detections[0])):
                    expected = f"{len(detections[0])} values as in earlier frames" if detections else "x, y, c triples"
                    raise ValueError(f"expected {expected} for a person, got {points.size} values")
                detections.append(points)
                frame_indices.append(frame_index)
                person_id = person.get("person_id", -1)  # [-1] unless OpenPose ran with --tracking
                track_ids.append(float(person_id[0] if isinstance(person_id, list) else person_id))
    triples = [points.reshape(-1, 3) for points in detections]
    return _make_recording(clip, triples, frame_indices, person_limit, track_ids)


def _read_yolo_clip(person_limit: int | None, clip: FrameFiles) -> Recording:
    detections: list[np.ndarray] = []
    frame_indices, track_ids = [], []
    for frame_index, file in clip.files.items():
        with wrap_read_errors(file, "YOLO-pose output"):
            for line_number, line in enumerate(read_text(file, MAX_YOLO_BYTES).splitlines(), 1):
                if not (values := [*map(float, line.split())]):
                    continue
                joint_count, extra_count = divmod(len(values) - YOLO_BOX_FIELD_COUNT, 3)
                if joint_count < 2 or (detections and joint_count != len(detections[0])):
                    raise ValueError(
                        f"expected a class, a box and {len(detections[0]) if detections else 'several'} x, y, c "
                        f"triples in line {line_number}, got {len(values)} values"
                    )
                detections.append(np.array(values[YOLO_BOX_FIELD_COUNT : len(values) - extra_count]).reshape(-1, 3))
                frame_indices.append(frame_index)
                # A single extra value is a box confidence or, if it is an integer, a track number.
                track_ids.append(values[-1] if extra_count and values[-1].is_integer() else -1)
    return _make_recording(clip, detections, frame_indices, person_limit, track_ids)


def _make_recording(
    clip: FrameFiles,
    detections: list[np.ndarray],
    frame_indices: list[int],
    person_limit: int | None,
    track_ids: list[float],
) -> Recording:
    frame_count = max(clip.files) + 1
    motion, reason = track_persons(detections, frame_indices, frame_count, clip.path, person_limit, track_ids)
    return Recording(clip.path, motion, reason, "xyc", label_path=clip.label_path)


def _sample_yolo_rows(files: list[Path]) -> list[list[str]]:
    """Return the fields of the sampled files' first lines that have YOLO-pose's structure."""
    rows = [next(iter(read_prefix(file).strip().splitlines()), "").split() for file in sample_files(files)]
    return [row for row in rows if (len(row) - YOLO_BOX_FIELD_COUNT) // 3 in JOINT_COUNTS and row[0].isdigit()]


def _select_yolo_files(root: Path, files: list[Path]) -> list[Path]:
    candidates = match_file_names(YOLO_PATTERN, files)
    return candidates if _sample_yolo_rows(candidates) else []


def _has_yolo_predictions(files: list[Path]) -> bool:
    """An image data set's annotations have the same structure, but a flag of 0, 1 or 2 in place of a confidence."""
    rows = _sample_yolo_rows(match_file_names(YOLO_PATTERN, files))
    return any(not re.fullmatch(r"[012](\.0*)?", field) for row in rows for field in row[YOLO_BOX_FIELD_COUNT + 2 :: 3])


OPENPOSE = prefer_to_images(
    make_skeleton_reader(OPENPOSE_PATTERN, read_openpose, OPTION_NAMES),
    lambda files: bool(match_file_names(r"(.*_)?0{5}[0-9]{7}_keypoints\.json", files)),  # a video's frame number
)
YOLO_POSE = prefer_to_images(
    make_skeleton_reader(_select_yolo_files, read_yolo_pose, OPTION_NAMES), _has_yolo_predictions
)
