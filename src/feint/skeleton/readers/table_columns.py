"""The meaning of the columns of a keypoint table, which has one row for each frame."""

import re
from dataclasses import dataclass
from functools import lru_cache

from feint.skeleton.readers.array_layout import CHANNEL_COUNTS, JOINT_COUNTS

ROLE_NAMES = {
    "class": ("class", "label", "classname", "action", "activity", "gesture", "exercise", "category", "target", "pose"),
    "clip": (
        *("clip", "clipid", "video", "videoid", "videoname", "vidid", "sequence", "sequenceid", "seq", "seqid"),
        *("sample", "sampleid", "recording", "take", "file", "filename"),
    ),
    "frame": ("frame", "frameid", "frameindex", "frameidx", "framenumber", "framenum", "frameno"),
    "split": ("split",),
}
CHANNEL_PATTERN = "x|y|z|visibility|vis|v|confidence|conf|c|score|s"
COLUMN_PATTERNS = (
    re.compile(rf"(?P<channel>{CHANNEL_PATTERN})(?:[ _.-]|(?=[0-9]))(?P<joint>.+)"),
    re.compile(rf"(?P<joint>.+?)(?:[ _.-]|(?<=[0-9]))(?P<channel>{CHANNEL_PATTERN})"),
)
POSE_JOINT_COUNT = 33
HOLISTIC_EXTRA_COUNTS = (21, 42, 468, 478, 510, 520)  # hands, the face without and with irises, or both


def _list_sides(*parts: str) -> list[str]:
    return [side + part for part in parts for side in ("left", "right")]


JOINT_ORDERS = (
    ["nose", *_list_sides("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")],
    [
        "nose",
        *(f"{side}eye{part}" for side in ("left", "right") for part in ("inner", "", "outer")),
        *("leftear", "rightear", "mouthleft", "mouthright"),
        *_list_sides("shoulder", "elbow", "wrist", "pinky", "index", "thumb"),
        *_list_sides("hip", "knee", "ankle", "heel", "footindex"),
    ],
)


@dataclass(frozen=True)
class Columns:
    """The column indices of a table.

    Attributes:
        values: The indices of the keypoint values, joint by joint.
        channel_count: The number of values of each joint.
        channels: Their meaning, if the header names it.
        roles: The indices of the columns in `ROLE_NAMES` that the table has.
    """

    values: list[int]
    channel_count: int
    channels: str | None
    roles: dict[str, int]


@lru_cache(maxsize=4)  # the files of a data set share a header
def parse_header(cells: tuple[str, ...]) -> Columns | None:
    """Interpret column names such as `x1`, `nose_x` or `0`. Return None if `cells` is not a header.

    Raises:
        ValueError: If the header has keypoint columns, but they are incomplete or repeated.
    """
    names = [cell.strip().lstrip("# ").lower() for cell in cells]
    keys = [re.sub(r"[\s_.-]", "", name) for name in names]
    roles = {role: keys.index(key) for role, known in ROLE_NAMES.items() for key in known[::-1] if key in keys}
    numbered = {index: name for index, name in enumerate(names) if name.isdecimal()}
    first_number = int(next(iter(numbered.values()), "0")[:9])
    if len(numbered) > 30 and [*numbered.values()] == [str(first_number + i) for i in range(len(numbered))]:
        return group_unnamed_columns(list(numbered), roles)

    joints: dict[str, dict[str, int]] = {}
    for index, name in enumerate(names):
        match = COLUMN_PATTERNS[0].fullmatch(name) or COLUMN_PATTERNS[1].fullmatch(name) if len(name) < 80 else None
        if match and "box" not in name:
            channel = match["channel"] if match["channel"] in "xyz" else "c"
            if joints.setdefault(re.sub(r"[\s_.-]", "", match["joint"]), {}).setdefault(channel, index) != index:
                raise ValueError(f"the header has the column '{cells[index]}' twice")
    joints = {joint: indices for joint, indices in joints.items() if indices.keys() & {"x", "y"}}
    if len(joints) < 4:
        return None
    order = _order_joints(list(joints))
    channels = "xy" + "".join(channel for channel in "zc" if any(channel in joints[joint] for joint in order))
    for joint in order:
        if missing := [channel for channel in channels if channel not in joints[joint]]:
            raise ValueError(f"the header has no '{missing[0]}' column for joint '{joint}'")
    return Columns([joints[joint][channel] for joint in order for channel in channels], len(channels), channels, roles)


def _order_joints(joints: list[str]) -> list[str]:
    """Sort joints by their known names or their numbers, and drop the face and hand points of MediaPipe Holistic."""
    for known_order in JOINT_ORDERS:
        if set(known_order) == set(joints):
            return known_order
    prefixes = {joint: joint.rstrip("0123456789") for joint in joints}
    ranks = {prefix: rank for rank, prefix in enumerate(dict.fromkeys(prefixes.values()))} | {"pose": -1}
    if all(prefix != joint for joint, prefix in prefixes.items()):
        joints = sorted(joints, key=lambda joint: (ranks[prefixes[joint]], int(joint[len(prefixes[joint]) :])))
    return joints[:POSE_JOINT_COUNT] if len(joints) - POSE_JOINT_COUNT in HOLISTIC_EXTRA_COUNTS else joints


def infer_point_shape(value_count: int) -> tuple[int, int] | None:
    """Return the joint and channel counts of the body in a row of `value_count` numbers, or None if none fit."""
    shapes = {
        joint_count * channel_count: (joint_count, channel_count)
        for joint_count in JOINT_COUNTS
        for channel_count in CHANNEL_COUNTS
    }
    for pose_channel_count, extra_channel_count in ((3, 3), (4, 3), (4, 4)):
        for extra_count in HOLISTIC_EXTRA_COUNTS:
            total = POSE_JOINT_COUNT * pose_channel_count + extra_count * extra_channel_count
            shapes[total] = POSE_JOINT_COUNT, pose_channel_count
    return shapes.get(value_count)


def group_unnamed_columns(indices: list[int], roles: dict[str, int]) -> Columns:
    """Group the numeric columns at `indices` into joints; raise `ValueError` if their count fits no layout."""
    shape = infer_point_shape(len(indices))
    if shape is None:
        raise ValueError(
            f"it has {len(indices)} numeric columns; expected 2, 3 or 4 for each joint of a named layout. Add a "
            "header such as class,x0,y0,z0,x1,..."
        )
    return Columns(indices[: shape[0] * shape[1]], shape[1], None, roles)
