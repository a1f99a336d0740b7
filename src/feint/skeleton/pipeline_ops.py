"""Applying a pipeline to a batch of raw clips of shape (N, frames, persons, joints, channels).

The code uses only what NumPy and PyTorch have in common. The readers' cache runs it on arrays, without importing
PyTorch, and models run it on tensors, differentiably and without a device synchronization.
"""

import sys
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from feint.skeleton.layout import Layout
from feint.skeleton.pipeline import Pipeline, Sampling

Array = Any  # a NumPy array or a PyTorch tensor
LOOPED_FRAMES = 300
MIN_SQUARED_NORM = 1e-24  # a shorter vector has no direction; the reciprocal still fits in float32


def apply_pipeline(
    pipeline: Pipeline, clips: Array, layout: Layout, coordinate_count: int, frame_offset: int = 0
) -> Array:
    """Preprocess raw clips. Each sample's result is independent of the other samples and of the amount of padding.

    Args:
        pipeline: The steps.
        clips: (N, frames, persons, joints, channels), zero-padded at the end. The `image` normalization expects
            fractions of the image's width and height.
        layout: Defines the origin joint and the alignment axes.
        coordinate_count: The number of leading channels that are coordinates. The others are only sampled in time.
        frame_offset: With 1, each sampled frame is replaced by the next frame of the clip, or by its last.

    Returns:
        (N, pipeline.frames, persons, joints, channels), with at most `pipeline.persons` persons. Persons that the
        input does not have are not appended.
    """
    xp = _get_namespace(clips)
    clips, is_present = _select_persons(pipeline, clips, coordinate_count)
    is_kept = _find_kept_frames(pipeline, is_present)
    sampled, presence = _sample_frames(pipeline, clips, is_present, is_kept, coordinate_count, frame_offset)
    coordinates, auxiliary = _split_channels(sampled, coordinate_count)
    origin_joint = layout.center if layout.origin is None else layout.origin
    first_pose = None
    if pipeline.normalization == "first-pose":
        first_pose = _take_poses(clips, _find_first(is_present[:, :, :1])[:, None], 0)[..., :coordinate_count]
        coordinates = coordinates - first_pose[:, :, :, origin_joint, None] * presence
    elif pipeline.normalization in ("clip", "frame"):
        origins = _find_origins(coordinates[:, :, :1, origin_joint, None], pipeline.normalization == "frame")
        coordinates = (coordinates - origins) * presence
    elif pipeline.normalization == "extent":
        coordinates = _normalize_extent(coordinates, clips[..., :coordinate_count]) * presence
    elif pipeline.normalization == "image":
        if pipeline.min_confidence is None:
            presence = is_present.any(1)[:, None, :, None, None]
        elif auxiliary is not None:
            presence = auxiliary[..., :1] > pipeline.min_confidence
        centered = [(coordinates[..., axis] - 0.5) * scale for axis, scale in enumerate(pipeline.image_scale)]
        coordinates = xp.stack(centered, -1) * presence
    if pipeline.is_rotated and coordinate_count == 3:
        coordinates = _rotate_clips(coordinates, (coordinates if first_pose is None else first_pose)[:, 0, 0], layout)
    return coordinates if auxiliary is None else xp.concatenate([coordinates, auxiliary], -1)


def _select_persons(pipeline: Pipeline, clips: Array, coordinate_count: int) -> tuple[Array, Array]:
    """Return the clips with the pipeline's persons, and the (N, frames, persons) mask of who is present."""
    xp, (sample_count, frame_count, person_count) = _get_namespace(clips), clips.shape[:3]
    if pipeline.person_order == "interleaved":
        clips = clips[:, :, :2].reshape(sample_count, frame_count * min(person_count, 2), 1, *clips.shape[3:])
    elif pipeline.person_order != "stored" and person_count > 1:
        if pipeline.person_order == "confidence" and clips.shape[-1] > coordinate_count:
            scores = _detach(clips)[..., coordinate_count].sum(-1)
        else:
            scores = _find_persons(clips, coordinate_count).sum(1)[:, None]
        order = xp.argsort(-scores, stable=True)[..., : pipeline.persons]
        clips = _take_poses(clips, _make_range(frame_count, clips)[:, None], order)
    if clips.shape[2] > pipeline.persons:
        clips = clips[:, :, : pipeline.persons]
    return clips, _find_persons(clips, coordinate_count)


def _find_kept_frames(pipeline: Pipeline, is_present: Array) -> Array:
    """Return the (N, frames) mask of the frames that sampling chooses from."""
    if pipeline.kept_frames == "first-person":
        return is_present[:, :, 0]
    is_occupied = is_present.any(2)
    if pipeline.kept_frames == "occupied":
        return is_occupied
    return is_occupied | (is_occupied.cumsum(1) < is_occupied.sum(1)[:, None])


def _sample_frames(
    pipeline: Pipeline, clips: Array, is_present: Array, is_kept: Array, coordinate_count: int, frame_offset: int
) -> tuple[Array, Array]:
    """Return `pipeline.frames` frames, and the weight of present joints in each joint: 0 where it is missing."""
    xp, steps = _get_namespace(clips), _make_range(pipeline.frames, clips)[None, :, None]
    kept_indices = xp.argsort(~is_kept * 1, stable=True)
    sample_indices, lengths = _make_range(len(clips), clips)[:, None, None], is_kept.sum(1).clip(min=1)[:, None, None]

    def take_kept(positions: Array) -> tuple[Array, Array]:
        if frame_offset:
            positions = xp.minimum(positions + frame_offset, lengths - 1)
        frames = _take_frames(clips, kept_indices[sample_indices, positions])
        return frames, _find_joints(frames, coordinate_count)

    if pipeline.sampling == "loop-persons":
        is_present = is_present[sample_indices[..., 0], kept_indices]
        first = _find_first(is_present)[:, None]
        spans = (xp.argmax(is_present.cumsum(1), 1)[:, None] - first + 1).clip(min=1)
        return take_kept(first + steps * lengths.clip(min=LOOPED_FRAMES) // pipeline.frames % spans)
    positions = _compute_positions(pipeline.sampling, steps, lengths)
    if pipeline.sampling in ("pad", "pad-or-centers"):
        frames, presence = take_kept(xp.minimum(positions, lengths - 1))
        is_inside = (positions < lengths)[..., None, None]
        return frames * is_inside, presence & is_inside
    if pipeline.sampling == "loop-or-centers":
        return take_kept(positions % lengths)
    if pipeline.sampling == "floor":
        return take_kept(_cast(positions, lengths.dtype))
    frames, presence = take_kept(_cast(xp.concatenate([positions, xp.ceil(positions)], 1), lengths.dtype))
    before, after = frames[:, : pipeline.frames], frames[:, pipeline.frames :]
    is_before, is_after = presence[:, : pipeline.frames], presence[:, pipeline.frames :]
    weight = _cast(positions % 1, clips.dtype)[..., None, None]
    if pipeline.sampling == "resize":
        presence = (1 - weight) * is_before + weight * is_after
    else:  # next to a missing joint, the nearer frame is taken
        is_after_nearer = (positions % 1 >= 0.5)[..., None, None]
        presence = xp.where(is_after_nearer, is_after, is_before)
        weight = xp.where(is_before & is_after, weight, is_after_nearer)
    return before + weight * (after - before), presence


def _compute_positions(sampling: Sampling, steps: Array, lengths: Array) -> Array:
    """Return the position of each output frame among the kept frames. Those past a clip's end are padded or looped."""
    xp, frame_count = _get_namespace(steps), steps.shape[1]
    if sampling == "pad":
        return steps * lengths.clip(min=frame_count) // frame_count
    if sampling in ("pad-or-centers", "loop-or-centers"):
        return (2 * steps + 1) * lengths.clip(min=frame_count) // (2 * frame_count)
    steps, lengths = _cast(steps, xp.float64), _cast(lengths, xp.float64)
    if sampling == "resize":
        margins = lengths // 40
        lengths = lengths - 2 * margins
        return margins + xp.minimum(((steps + 0.5) * lengths / frame_count - 0.5).clip(min=0), lengths - 1)
    # Rounds as `numpy.linspace` does. The divisor is an array, since CUDA multiplies by a scalar's reciprocal.
    last_step = steps[:, -1:].clip(min=1)
    return xp.where(steps == last_step, lengths - 1, steps * ((lengths - 1) / last_step))


def _find_origins(trajectory: Array, is_per_frame: bool) -> Array:
    """Return the origin joint's next present position, or else its last, from (N, frames, 1, 1, coordinates)."""
    xp, is_present = _get_namespace(trajectory), _find_joints(trajectory, trajectory.shape[-1])[:, :, 0, 0, 0]
    if not is_per_frame:
        return _take_frames(trajectory, _find_first(is_present)[:, None, None])
    counts, present_indices = is_present.cumsum(1), xp.argsort(~is_present * 1, stable=True)
    ranks = xp.minimum(counts - is_present * 1, counts[:, -1:] - 1).clip(min=0)
    return _take_frames(trajectory, present_indices[_make_range(len(ranks), ranks)[:, None], ranks][..., None])


def _normalize_extent(coordinates: Array, raw_coordinates: Array) -> Array:
    """Map each axis to [-1, 1] by its extremes over the present joints of the whole raw clip."""
    xp, axes = _get_namespace(coordinates), (1, 2, 3)
    is_present = _find_joints(raw_coordinates, raw_coordinates.shape[-1])
    low = xp.amin(xp.where(is_present, raw_coordinates, xp.inf), axes)
    high = xp.amax(xp.where(is_present, raw_coordinates, -xp.inf), axes)
    low, high = (xp.where(high >= low, bound, 0)[:, None, None, None] for bound in (low, high))
    extent = high - low
    return (2 * coordinates - low - high) / xp.where(extent * extent > MIN_SQUARED_NORM, extent, 1)


def _rotate_clips(coordinates: Array, pose: Array, layout: Layout) -> Array:
    """Turn each clip so that its (N, joints, 3) `pose` has the layout's axes along +z and then +x."""
    rotation = None
    for joints, axis in ((layout.upright, 2), (layout.across, 0)):
        if joints is not None:
            direction = (pose[:, joints[1]] - pose[:, joints[0]])[:, None]
            if rotation is None:
                rotation = _make_shortest_rotation(direction, axis)
            else:
                rotation = rotation @ _make_shortest_rotation(direction @ rotation, axis)
    if rotation is None:
        return coordinates
    return (coordinates.reshape(len(pose), -1, 3) @ rotation).reshape(coordinates.shape)


def _make_shortest_rotation(direction: Array, axis: int) -> Array:
    """Return the (N, 3, 3) right factors that turn (N, 1, 3) directions onto a coordinate axis.

    The rotation is a reflection along the bisector, then one along the axis. This has no angle, whose gradient would
    be infinite for a direction that is already aligned. A zero direction gives the identity.
    """
    identity = _get_namespace(direction).eye(3, dtype=direction.dtype, device=direction.device)
    bisector = _normalize_vectors(_normalize_vectors(direction, 0) + identity[axis], identity[(axis + 1) % 3])
    return (identity - 2 * bisector.mT * bisector) * (1 - 2 * identity[axis])


def _normalize_vectors(vectors: Array, fallback: Array) -> Array:
    xp, squared_norms = _get_namespace(vectors), (vectors * vectors).sum(-1)[..., None]
    has_direction = squared_norms > MIN_SQUARED_NORM
    return xp.where(has_direction, vectors / xp.sqrt(xp.where(has_direction, squared_norms, 1)), fallback)


def _split_channels(clips: Array, coordinate_count: int) -> tuple[Array, Array | None]:
    if clips.shape[-1] == coordinate_count:
        return clips, None
    return clips[..., :coordinate_count], clips[..., coordinate_count:]


def _find_persons(clips: Array, coordinate_count: int) -> Array:
    return abs(_detach(clips)[..., :coordinate_count]).sum((3, 4)) != 0


def _find_joints(clips: Array, coordinate_count: int) -> Array:
    """Return the mask of present joints, with a last axis of 1. Reducing over so short an axis would be slower."""
    is_nonzero = clips != 0
    return reduce(or_, (is_nonzero[..., axis] for axis in range(coordinate_count)))[..., None]


def _find_first(mask: Array) -> Array:
    """Return the first index along axis 1 at which `mask` is set, or 0."""
    return _get_namespace(mask).argmax(mask * 1, 1)


def _take_frames(clips: Array, frame_indices: Array) -> Array:
    """Select (N, frames, 1 or persons) indices from each clip."""
    return _take_poses(clips, frame_indices, _make_range(clips.shape[2], clips))


def _take_poses(clips: Array, frame_indices: Array, person_indices: Array) -> Array:
    """Select poses by indices that broadcast to (N, frames, persons)."""
    sample_count, frame_count, person_count = clips.shape[:3]
    sample_indices = _make_range(sample_count, clips)[:, None, None]
    if not getattr(clips, "is_cpu", False):
        return clips[sample_indices, frame_indices, person_indices]
    # On the CPU, the backward pass of PyTorch's advanced indexing is not deterministic.
    rows = (sample_indices * frame_count + frame_indices) * person_count + person_indices
    return clips.flatten(0, 2).index_select(0, rows.flatten()).unflatten(0, rows.shape)


def _get_namespace(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def _make_range(count: int, like: Array) -> Array:
    return _get_namespace(like).arange(count, device=like.device)


def _cast(array: Array, dtype: Any) -> Array:
    return array.astype(dtype) if isinstance(array, np.ndarray) else array.to(dtype)


def _detach(array: Array) -> Array:
    return array if isinstance(array, np.ndarray) else array.detach()
