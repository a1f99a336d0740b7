"""Acclaim motion capture: an ASF file describes a skeleton, and an AMC file its angles in every frame."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy

from feint import limits
from feint.errors import FeintError, wrap_read_errors
from feint.skeleton.readers.parsing import parse_numeric_rows, read_lines

METERS_PER_INCH = 0.0254
ROOT_ORDER = ["tx", "ty", "tz", "rx", "ry", "rz"]


@dataclass(frozen=True)
class Bone:
    """A bone: its parent's index, its (3,) rest offset, its (3, 3) local axes and its animated channels."""

    parent: int
    offset: np.ndarray
    axes: np.ndarray
    degrees_of_freedom: list[str]


@dataclass(frozen=True)
class Skeleton:
    """An ASF skeleton. `bones` is in joint order, starting with the root."""

    bones: dict[str, Bone]
    metres_per_unit: float

    @property
    def parents(self) -> tuple[int, ...]:
        """The parent index of each joint; -1 for the root."""
        return tuple(bone.parent for bone in self.bones.values())


def read_asf(path: Path) -> Skeleton:
    """Parse an ASF file; raise `FeintError` if it is malformed or uses an unsupported rotation order."""
    sections: dict[str, list[list[str]]] = {}
    rows: list[list[str]] = []
    for words in (line.partition("#")[0].lower().split() for line in read_lines(path)):
        if words and words[0].startswith(":"):
            rows = sections.setdefault(words[0], [])
        elif words:
            rows.append(words)
    with wrap_read_errors(path, "an ASF skeleton"):
        units, root = ({row[0]: row[1:] for row in sections[name]} for name in (":units", ":root"))
        if root["order"] != ROOT_ORDER or root["axis"] != ["xyz"] or any(map(float, root.get("orientation", []))):
            raise ValueError("its root must have order TX TY TZ RX RY RZ, axis XYZ and orientation 0 0 0")
        is_degrees, blocks = units.get("angle", ["deg"])[0].startswith("deg"), _parse_bone_blocks(sections[":bonedata"])
        limits.check_limit(limits.MAX_JOINTS, len(blocks), "bones", path)
        parent_names = {child: row[0] for row in sections[":hierarchy"] for child in row[1:]}
        blocks = _sort_parents_first(blocks, parent_names)
        names = ["root", *(block["name"][0] for block in blocks)]
        bones = {"root": Bone(-1, np.zeros(3), np.eye(3), ROOT_ORDER)}
        for name, block in zip(names[1:], blocks, strict=True):
            degrees_of_freedom = block.get("dof", [])
            if block["axis"][3:] != ["xyz"] or not set(degrees_of_freedom) <= set(ROOT_ORDER[3:]) or name in bones:
                raise ValueError(f"bone '{name}' must be unique, with axis order XYZ and only rx, ry or rz free")
            offset = float(block["length"][0]) * np.array(block["direction"], float).reshape(3)
            axes = _compute_rotation_matrices(np.array(block["axis"][:3], float), is_degrees)
            bones[name] = Bone(names.index(parent_names[name]), offset, axes, degrees_of_freedom)
        return Skeleton(bones, METERS_PER_INCH / float(units["length"][0]))


def _parse_bone_blocks(rows: list[list[str]]) -> list[dict[str, list[str]]]:
    blocks: list[dict[str, list[str]]] = []
    for row in rows:
        if row == ["begin"]:
            blocks.append({})
        blocks[-1][row[0]] = row[1:]
    return blocks


def _sort_parents_first(blocks: list[dict[str, list[str]]], parent_names: dict[str, str]) -> list[dict[str, list[str]]]:
    """Keep the file's order of bones, except that each comes after its parent."""
    pending, ordered, known_names = list(blocks), [], {"root"}
    while pending:
        index = next((i for i, block in enumerate(pending) if parent_names.get(block["name"][0]) in known_names), None)
        if index is None:
            raise ValueError(f"bone '{pending[0]['name'][0]}' is not connected to the root in :hierarchy")
        ordered.append(pending.pop(index))
        known_names.add(ordered[-1]["name"][0])
    return ordered


def read_amc(path: Path, skeleton: Skeleton) -> np.ndarray:
    """Return the distal end of every bone in meters, as (frames, joints, 3); raise `FeintError` if malformed."""
    lines, is_degrees, frame_count = read_lines(path), True, 0
    rows: dict[str, list[int]] = {name: [] for name, bone in skeleton.bones.items() if bone.degrees_of_freedom}

    def check_frame_complete(index: int) -> None:
        if missing := [name for name, line_indices in rows.items() if len(line_indices) != frame_count]:
            raise FeintError(f"{path}, line {index + 1}: frame {frame_count} must have one line for '{missing[0]}'.")

    for index, line in enumerate(lines):
        name, *rest = line.partition("#")[0].lower().split(None, 1) or [""]
        if name in rows and rest:
            rows[name].append(index)
            lines[index] = rest[0]
        elif name.isdecimal() and not rest:
            check_frame_complete(index)
            frame_count += 1
            limits.check_limit(limits.MAX_FRAMES, frame_count, "frames", path)
        elif name.startswith(":"):
            is_degrees &= not re.match(":radian", name)
        elif name:
            raise FeintError(
                f"{path}, line {index + 1}: expected a frame number or a bone's angles, got '{line.strip()[:40]}'."
            )
    check_frame_complete(len(lines) - 1)

    positions, orientations = np.zeros((frame_count, len(skeleton.bones), 3)), list[np.ndarray]()
    for joint, (name, bone) in enumerate(skeleton.bones.items() if frame_count else ()):
        channels = np.zeros((frame_count, 6))
        if bone.degrees_of_freedom:
            channels[:, [ROOT_ORDER.index(channel) for channel in bone.degrees_of_freedom]] = parse_numeric_rows(
                lines, rows[name], len(bone.degrees_of_freedom), path
            )
        local = bone.axes @ _compute_rotation_matrices(channels[:, 3:], is_degrees) @ bone.axes.T
        orientations.append(orientations[bone.parent] @ local if joint else local)
        positions[:, joint] = positions[:, bone.parent] + orientations[-1] @ bone.offset if joint else channels[:, :3]
    return positions * skeleton.metres_per_unit


def _compute_rotation_matrices(angles: np.ndarray, is_degrees: bool) -> np.ndarray:
    """Return Rz Ry Rx. Non-finite angles give NaN, which preparation treats as missing joints."""
    is_finite = np.isfinite(angles).all(-1)[..., None, None]
    finite_angles = np.where(np.isfinite(angles), angles, 0)
    return np.where(
        is_finite,
        scipy.spatial.transform.Rotation.from_euler("xyz", finite_angles, degrees=is_degrees).as_matrix(),
        np.nan,
    )
