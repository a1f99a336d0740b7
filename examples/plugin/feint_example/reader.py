"""Text files in class directories. Each row is a frame: x, y and z in meters, for each of five joints."""

from pathlib import Path

import numpy as np

import feint

LAYOUT = feint.Layout(parents=(-1, 0, 1, 1, 1))  # hips, neck, head and both hands


def read_motion(path: Path) -> np.ndarray:
    """Return one file's joint positions, of shape (frames, persons, joints, 3)."""
    try:
        rows = np.loadtxt(path, ndmin=2)
        return rows.reshape(len(rows), 1, LAYOUT.joint_count, 3)
    except ValueError as error:
        raise feint.FeintError(f"{path}: expected {3 * LAYOUT.joint_count} numbers in each row; {error}") from error


def read_files(root: Path, files: list[Path], options: feint.DataOptions) -> feint.RawDataset:
    """Read the clips, and take their classes and splits from the directories."""
    labeling = feint.label_files(root, files, options)
    clips = (
        feint.Clip(str(path), label, is_test, read_motion(path))
        for path, label, is_test in zip(files, labeling.labels, labeling.is_test, strict=True)
    )
    return feint.RawDataset(LAYOUT, labeling.class_names, clips, protocol=labeling.protocol, notes=labeling.notes)


READER = feint.make_skeleton_reader(r".*\.xyz", read_files)
