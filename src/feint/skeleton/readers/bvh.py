"""BVH files in class directories."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from feint import limits
from feint.errors import FeintError, wrap_read_errors
from feint.skeleton.layout import Layout
from feint.skeleton.readers.base import LEGACY_PROTOCOL, Clip, DataOptions, RawDataset, read_clips
from feint.skeleton.readers.directories import MIN_PARALLEL_FILE_COUNT, OPTION_NAMES, label_files
from feint.skeleton.readers.factory import make_skeleton_reader
from feint.skeleton.readers.joints import JointTree
from feint.skeleton.readers.parsing import ORIGIN_OFFSET, parse_numeric_rows, read_lines

CHANNEL_NAMES = {f"{axis}{kind}" for axis in "xyz" for kind in ("position", "rotation")}


@dataclass
class Joint:
    """A joint of the hierarchy. `columns` maps each of its channels, in file order, to a column of the motion rows."""

    name: str
    parent: int
    offset: np.ndarray | None = None
    columns: dict[str, int] = field(default_factory=dict)


def read_bvh_directories(root: Path, files: list[Path], options: DataOptions) -> RawDataset:
    """Read BVH files, labeled by their directories, with their joints aligned by name."""
    names, labels, is_test, protocol, notes = label_files(root, files, options)
    expected = read_bvh(files[0])[1].reorder(options.joint_names)
    jobs = [(file, expected, label, test) for file, label, test in zip(files, labels, is_test, strict=True)]
    return RawDataset(
        Layout(parents=expected.parents),
        names,
        read_clips(_read_clip, jobs, MIN_PARALLEL_FILE_COUNT),
        metres_per_unit=None,
        notes=[*notes, "BVH defines no unit of length, so budgets are in the files' coordinate units."],
        protocol=protocol,
        joint_names=expected.names,
    )


def _read_clip(job: tuple[Path, JointTree, int, bool]) -> Clip:
    path, expected, label, is_test = job
    positions, tree, repair = read_bvh(path)
    # BVH has no missing joints. The offset grows with the frame index, so that centering does not cancel it.
    frame_indices, joint_indices = np.nonzero(~positions.any(-1))
    positions[frame_indices, joint_indices, 0] = ORIGIN_OFFSET * (1 + frame_indices / len(positions))
    return Clip(str(path), label, is_test, positions[:, None, tree.align_to(expected)], repair)


def read_bvh(path: Path) -> tuple[np.ndarray, JointTree, str]:
    """Return the joints' positions, (frames, joints, 3), their names and parents, and the repaired defect, if any."""
    lines = read_lines(path)
    indices = [index for index, line in enumerate(lines) if line.strip()]
    with wrap_read_errors(path, "BVH"):
        start = next((i for i, index in enumerate(indices) if lines[index].split()[0].lower() == "frames:"), None)
        if start is None:
            raise ValueError("it has no 'Frames:' line")
        frame_count, rows = int(lines[indices[start]].split()[1]), indices[start + 2 :]
    limits.check_limit(limits.MAX_FRAMES, frame_count, "frames", path)
    joints = _parse_hierarchy(lines, indices[:start], path)
    if not any(lines[index].split()[0].lower() == "frame" for index in indices[start + 1 : start + 2]):
        raise FeintError(f"{path}, line {indices[start] + 1}: expected 'Frame Time:' after this line.")
    if len(rows) - frame_count not in (0, 1):  # some exporters write the index of the last frame
        raise FeintError(f"{path}, line {indices[-1] + 1}: expected {frame_count} frames, got {len(rows)}.")
    limits.check_limit(limits.MAX_CLIP_VALUES, 3 * len(rows) * len(joints), "values in a clip", path)
    table = parse_numeric_rows(lines, rows, sum(len(joint.columns) for joint in joints), path)
    tree = JointTree(tuple(joint.name for joint in joints), tuple(joint.parent for joint in joints), path)
    repair = "one frame more than the header declares" if len(rows) > frame_count else ""
    with np.errstate(invalid="ignore", over="ignore"):  # non-finite joints are repaired later
        return _compute_positions(joints, table), tree, repair


def _parse_hierarchy(lines: list[str], indices: list[int], path: Path) -> list[Joint]:
    joints: list[Joint] = []
    stack: list[int | None] = []  # the indices of the open joints; None for an End Site
    column_count = 0
    for index in indices:
        keyword, *values = lines[index].replace("{", " { ").split()
        keyword, current = keyword.upper(), stack[-1] if stack else None
        with wrap_read_errors(f"{path}, line {index + 1},", "BVH", ValueError):
            if (keyword == "ROOT" and not joints) or (keyword == "JOINT" and current is not None):
                stack.append(len(joints))
                joints.append(Joint(" ".join(values).removesuffix(" {"), -1 if current is None else current))
                limits.check_limit(limits.MAX_JOINTS, len(joints), "joints", path)
            elif keyword == "END" and current is not None:
                stack.append(None)
            elif keyword == "}" and stack:
                stack.pop()
            elif keyword == "OFFSET" and stack and len(values) == 3:
                if current is not None:
                    joints[current].offset = np.array(values, dtype=float)
            elif keyword == "CHANNELS" and current is not None and values:
                names = [name.lower() for name in values[1:]]
                if not int(values[0]) == len(names) == len(CHANNEL_NAMES.intersection(names)):
                    raise ValueError(f"expected {values[0]} distinct channels, such as Xrotation, got {values[1:]}")
                joints[current].columns = {name: column_count + offset for offset, name in enumerate(names)}
                column_count += len(names)
            elif joints and keyword not in ("{", "MOTION"):
                raise ValueError(f"expected one hierarchy of joints, got '{lines[index].strip()[:60]}'")
    if stack or len(joints) < 2 or any(joint.offset is None for joint in joints):
        raise FeintError(f"{path}: expected a hierarchy of at least 2 joints, each with an OFFSET and a closing brace.")
    return joints


def _compute_positions(joints: list[Joint], table: np.ndarray) -> np.ndarray:
    """Apply forward kinematics. A position channel replaces that component of the joint's offset."""
    positions, rotations = np.empty((len(table), len(joints), 3)), {-1: np.eye(3)}
    for index, joint in enumerate(joints):
        positions[:, index], rotations[index] = joint.offset, rotations[joint.parent]
        for name, column in joint.columns.items():
            axis = "xyz".index(name[0])
            if name.endswith("position"):
                positions[:, index, axis] = table[:, column]
            else:
                rotations[index] = rotations[index] @ _make_rotations(np.radians(table[:, column]), axis)
        if joint.parent >= 0:
            bone = (rotations[joint.parent] @ positions[:, index, :, None])[..., 0]
            positions[:, index] = positions[:, joint.parent] + bone
    return positions


def _make_rotations(angles: np.ndarray, axis: int) -> np.ndarray:
    """Return (frames, 3, 3) rotations about a coordinate axis. Unlike SciPy's, they propagate NaN angles."""
    matrices, first, second = np.tile(np.eye(3), (len(angles), 1, 1)), (axis + 1) % 3, (axis + 2) % 3
    matrices[:, first, first] = matrices[:, second, second] = np.cos(angles)
    matrices[:, second, first], matrices[:, first, second] = np.sin(angles), -np.sin(angles)
    return matrices


BVH = make_skeleton_reader(r".*\.bvh", read_bvh_directories, OPTION_NAMES, legacy_protocol=LEGACY_PROTOCOL)
