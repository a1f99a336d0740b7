"""UTD-MHAD and NW-UCLA: one person, 20 joints and one file for each clip."""

import json
import re
from pathlib import Path

import numpy as np
import scipy

from feint import limits
from feint.errors import FeintError, wrap_read_errors
from feint.skeleton import layout
from feint.skeleton.readers.base import Clip, DataOptions, RawDataset, read_clips
from feint.skeleton.readers.factory import make_skeleton_reader
from feint.skeleton.readers.parsing import check_unique_names, read_lines

UTD_NAME_PATTERN = r"a(\d+)_s(\d+)_t\d+_skeleton\.mat"
UTD_CLASSES = (
    "swipe left, swipe right, wave, clap, throw, cross arms, basketball shot, draw X, draw circle clockwise, "
    "draw circle anticlockwise, draw triangle, bowling, boxing, baseball swing, tennis forehand, arm curl, "
    "tennis serve, push, knock, catch, pick up and throw, jog, walk, sit to stand, stand to sit, lunge, squat"
)
UCLA_NAME_PATTERN = r"a\d+_s\d+_e\d+_v(\d+)\.json"
UCLA_CLASSES = (
    "pick up with one hand, pick up with two hands, drop trash, walk around, sit down, stand up, donning, doffing, "
    "throw, carry"
)


def read_utd_mhad(root: Path, files: list[Path], options: DataOptions) -> RawDataset:
    """Read UTD-MHAD's `.mat` files. Even-numbered subjects are the test split."""
    check_unique_names((file.name, file) for file in files)
    return RawDataset(layout.UTD_MHAD, UTD_CLASSES.split(", "), read_clips(_read_utd_clip, files))


def read_nw_ucla(root: Path, files: list[Path], options: DataOptions) -> RawDataset:
    """Read NW-UCLA's JSON files. View 3 is the test split."""
    check_unique_names((file.name, file) for file in files)
    return RawDataset(layout.NW_UCLA, UCLA_CLASSES.split(", "), read_clips(_read_ucla_clip, files))


def _read_utd_clip(path: Path) -> Clip:
    action, subject = map(int, re.findall(UTD_NAME_PATTERN, path.name, re.IGNORECASE)[0])
    with wrap_read_errors(path, "a UTD-MHAD skeleton"):
        for _, shape, _ in scipy.io.whosmat(path):
            limits.check_limit(limits.MAX_CLIP_VALUES, int(np.prod(shape)), "values", path)
        joints = np.atleast_3d(scipy.io.loadmat(path, variable_names=["d_skel"])["d_skel"]).astype(float)
        motion = joints.transpose(2, 0, 1)[:, None]
    return Clip(str(path), action - 1, subject % 2 == 0, motion)


def _read_ucla_clip(path: Path) -> Clip:
    view = int(re.findall(UCLA_NAME_PATTERN, path.name, re.IGNORECASE)[0])
    text = "\n".join(read_lines(path))
    with wrap_read_errors(path, "an NW-UCLA clip"):
        record = {key.lower(): value for key, value in json.loads(text).items()}
        label = float(record["label"])
        if label not in range(1, 11):
            raise FeintError(f"{path} has the label {record['label']}; expected an integer from 1 to 10.")
        motion = np.array(record["skeletons"] or np.empty((0, 20, 3)), dtype=float)[:, None]
    return Clip(str(path), int(label) - 1, view == 3, motion)


UTD_MHAD = make_skeleton_reader(UTD_NAME_PATTERN, read_utd_mhad)
NW_UCLA = make_skeleton_reader(UCLA_NAME_PATTERN, read_nw_ucla)
