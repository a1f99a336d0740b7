"""Procedurally generated human motions, for a demo that needs no download. They are not suitable for benchmarking."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from feint.skeleton.layout import UTD_MHAD
from feint.storage.atomic import write_atomically

HEAD, NECK, SPINE, HIPS = range(4)
LEFT_SHOULDER, LEFT_ELBOW, RIGHT_SHOULDER, RIGHT_ELBOW = 4, 5, 8, 9
LEFT_HIP, LEFT_KNEE, RIGHT_HIP, RIGHT_KNEE = 12, 13, 16, 17
PITCH, YAW, ROLL = range(3)

_ARM = [(0.18, -0.04, 0), (0.02, -0.28, 0), (0, -0.25, 0), (0, -0.08, 0)]
_LEG = [(0.09, -0.06, 0), (0, -0.42, 0), (0, -0.40, 0), (0, -0.05, 0.13)]
_TRUNK = [(0, 0.2, 0), (0, 0.33, 0), (0, 0.15, 0), (0, 0, 0)]
BONE_OFFSETS = np.concatenate([_TRUNK, _ARM, np.multiply(_ARM, (-1, 1, 1)), _LEG, np.multiply(_LEG, (-1, 1, 1))])
"""Each joint's offset from its parent when standing, in meters."""

# Each action oscillates some joints: (joint, axis, rest angle, amplitude), in radians.
ACTIONS: dict[str, list[tuple[int, int, float, float]]] = {
    "wave": [(RIGHT_SHOULDER, ROLL, -1.3, 0.1), (RIGHT_ELBOW, ROLL, -1.3, 0.5)],
    "raise arm": [(RIGHT_SHOULDER, ROLL, -1.2, 0.8), (RIGHT_ELBOW, ROLL, -0.6, 0.3)],
    "punch": [(RIGHT_SHOULDER, PITCH, -0.9, -0.5), (RIGHT_ELBOW, PITCH, -0.9, 0.8)],
    "arm curl": [(RIGHT_SHOULDER, PITCH, -0.4, -0.1), (RIGHT_ELBOW, PITCH, -1.1, -0.8)],
    "kick": [(RIGHT_HIP, PITCH, -0.4, -0.5), (RIGHT_KNEE, PITCH, 0.4, -0.3)],
    "walk": [(RIGHT_HIP, PITCH, 0, -0.4), (LEFT_HIP, PITCH, 0, 0.4), (RIGHT_SHOULDER, PITCH, 0, 0.3)],
    "squat": [(hip, PITCH, -0.5, -0.5) for hip in (LEFT_HIP, RIGHT_HIP)]
    + [(knee, PITCH, 0.8, 0.8) for knee in (LEFT_KNEE, RIGHT_KNEE)],
    "bow": [(SPINE, PITCH, 0.35, 0.35), (NECK, PITCH, 0.15, 0.15)],
}


def generate_clip(action: str, rng: np.random.Generator, frames: int = 60) -> np.ndarray:
    """Return a (3, frames, 20, 1) clip of `action`, with random body size, speed, posture and sensor noise."""
    phase = np.linspace(0, 2 * np.pi, frames)
    posture_drift = np.sin(phase[:, None, None] * rng.uniform(0.3, 1.5, (20, 3)) + rng.uniform(0, 6, (20, 3)))
    angles = rng.normal(0, 0.07, (20, 3)) + 0.05 * posture_drift
    angles[:, HIPS, YAW] += rng.uniform(-0.4, 0.4)
    oscillation = rng.uniform(0.6, 1.2) * np.sin(phase * rng.uniform(1, 2.5) + rng.uniform(0, 6))
    for joint, axis, rest_angle, amplitude in ACTIONS[action]:
        angles[:, joint, axis] += rng.uniform(0.7, 1.2) * rest_angle + amplitude * oscillation
    rotations = Rotation.from_rotvec(angles.reshape(-1, 3)).as_matrix().reshape(frames, 20, 3, 3)
    positions, bones = np.zeros((frames, 20, 3)), BONE_OFFSETS * rng.uniform(0.85, 1.1)
    for joint in UTD_MHAD.depth_first_order[1:]:
        parent = UTD_MHAD.parents[joint]
        positions[:, joint] = positions[:, parent] + rotations[:, parent] @ bones[joint]
        rotations[:, joint] = rotations[:, parent] @ rotations[:, joint]
    positions[..., 1] -= positions[..., 1].min(1, keepdims=True) + 0.9  # feet on the floor
    return (positions + rng.normal(0, 0.004, positions.shape)).transpose(2, 0, 1)[..., None].astype(np.float32)


def write_dataset(path: Path, train_per_class: int = 30, test_per_class: int = 8, frames: int = 60) -> None:
    """Write a deterministic data set in the `npz` format.

    Args:
        path: The output file.
        train_per_class: The number of training clips of each action.
        test_per_class: The number of test clips of each action.
        frames: The length of each clip.
    """
    rng, names = np.random.default_rng(0), list(ACTIONS)
    arrays = {"parents": np.array(UTD_MHAD.parents), "class_names": np.array(names), "metres_per_unit": np.array(1.0)}
    for split, clips_per_class in (("train", train_per_class), ("test", test_per_class)):
        arrays[f"y_{split}"] = labels = np.tile(np.arange(len(names)), clips_per_class)
        arrays[f"x_{split}"] = np.stack([generate_clip(names[label], rng, frames) for label in labels])
    with write_atomically(path) as temporary_path:
        np.savez(temporary_path, allow_pickle=False, **arrays)
