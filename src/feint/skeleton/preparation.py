"""Converting a raw recording of shape (frames, persons, joints, channels) to a network's input clip."""

from functools import cache

import numpy as np

from feint.skeleton.layout import Layout
from feint.skeleton.pipeline import Pipeline, Preparation
from feint.skeleton.pipeline_ops import apply_pipeline

_get_pipeline = cache(Pipeline.from_preparation)


def repair_clip(motion: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Set non-finite joints to zero, which means missing, and drop empty frames.

    Returns:
        The repaired motion, and a description of each defect.
    """
    repairs = []
    is_finite = np.isfinite(motion)
    if not is_finite.all():
        motion = np.where(is_finite.all(-1, keepdims=True), motion, 0)
        repairs.append("joints that are not finite")
    is_occupied = motion.any(axis=(1, 2, 3))
    if not is_occupied.all():
        motion = motion[is_occupied]
        repairs.append("empty frames")
    if len(motion) == 1:
        repairs.append("a single frame")
    return motion, repairs


def prepare_clip(
    motion: np.ndarray, layout: Layout, frame_count: int, preparation: Preparation, coordinate_count: int = 3
) -> np.ndarray:
    """Resample and center a clip. Missing joints and absent persons stay zero.

    Args:
        motion: A recording of shape (frames, persons, joints, channels).
        layout: Defines the origin joint and the alignment axes.
        frame_count: The output length.
        preparation: "clip" centers on the first frame and "frame" on each frame. "paper" loops instead of
            interpolating, centers each frame and rotates a 3-D body to a canonical orientation.
        coordinate_count: The number of leading channels that are coordinates. The others are only resampled.

    Returns:
        The clip, of shape (frame_count, persons, joints, channels).
    """
    pipeline = _get_pipeline(preparation, frame_count, motion.shape[1])
    return apply_pipeline(pipeline, motion[None], layout, coordinate_count)[0]
