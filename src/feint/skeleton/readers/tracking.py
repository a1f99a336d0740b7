"""Association of a pose estimator's per-frame detections into persons."""

from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import scipy

from feint import limits

DEFAULT_PERSON_LIMIT = 2
EXTRA_BODIES = "spurious or extra bodies"


def track_persons(
    detections: Sequence[Any] | np.ndarray,
    frame_indices: Sequence[int],
    frame_count: int,
    source: object,
    person_limit: int | None,
    track_ids: Sequence[Any] = (),
) -> tuple[np.ndarray | None, str]:
    """Arrange detections so that a person has the same index in every frame.

    Args:
        detections: An array-like of shape (detections, joints, channels): x, y and optionally a final confidence.
        frame_indices: The frame index of each detection.
        frame_count: The clip's length.
        source: Names the clip in error messages.
        person_limit: The number of persons to keep, by summed confidence. None for `DEFAULT_PERSON_LIMIT`.
        track_ids: A tracker's identifier for each detection. Unless all are set, persons are matched by position.

    Returns:
        The motion of shape (frames, persons, joints, channels), with the person who is present in most frames first,
        or None if there is no detection; and the reason for `Clip.reason`.

    Raises:
        ValueError: If the shape of `detections` or a frame index is invalid.
        FeintError: If the clip exceeds a limit.
    """
    limits.check_limit(limits.MAX_FRAMES, frame_count, "frames", source)
    if not len(detections):
        return None, "no body"
    points, frames = np.asarray(detections, float), np.asarray(frame_indices)
    if points.ndim != 3 or points.shape[2] not in (2, 3, 4):
        raise ValueError(f"expected keypoints of shape (joints, 2 to 4 channels), got {points.shape[1:]}")
    if frames.dtype.kind != "i" or frames.min() < 0 or frames.max() >= frame_count:
        raise ValueError(
            f"expected integer frame indices from 0 to {frame_count - 1}, got {frames.min()} to {frames.max()}"
        )
    limits.check_limit(limits.MAX_JOINTS, points.shape[1], "joints", source)
    with np.errstate(over="ignore"):  # non-finite joints are repaired when the clip is prepared
        points = points.astype(np.float32)
    is_visible = np.isfinite(points).all(-1) & points[..., :2].any(-1)
    rows = np.argsort(frames, kind="stable")
    rows = rows[is_visible[rows].any(-1)]
    if not len(rows):
        return None, "no body"
    points, frames, is_visible = points[rows], frames[rows], is_visible[rows]
    concurrent_count = int(np.bincount(frames).max())
    limits.check_limit(4 * limits.MAX_BODIES, concurrent_count, "persons in a frame", source)

    reason = ""
    if concurrent_count == 1:
        tracks = np.zeros(len(frames), int)
    elif (identified := _number_tracks(track_ids, rows, frames)) is not None:
        tracks = identified
    else:
        is_kept = _merge_split_bodies(points, frames, is_visible)
        reason = "" if is_kept.all() else "a body split between two detections"
        points, frames, is_visible = points[is_kept], frames[is_kept], is_visible[is_kept]
        tracks = _match_by_position(points, frames, is_visible)

    weights = np.where(is_visible, points[..., -1] if points.shape[2] > 2 else 1, 0).sum(-1, dtype=float)
    lengths = np.bincount(tracks)
    kept = np.argsort(-np.bincount(tracks, weights), kind="stable")[: person_limit or DEFAULT_PERSON_LIMIT]
    limits.check_limit(limits.MAX_CLIP_VALUES, frame_count * len(kept) * points[0].size, "values", source)
    motion = np.zeros((frame_count, len(kept), *points.shape[1:]), np.float32)
    for person, track in enumerate(sorted(kept, key=lambda track: (-lengths[track], track))):
        motion[frames[tracks == track], person] = points[tracks == track]
    return motion, EXTRA_BODIES if len(kept) < len(lengths) else reason


def _number_tracks(track_ids: Sequence[Any], rows: np.ndarray, frames: np.ndarray) -> np.ndarray | None:
    """Number the identifiers of `rows` from 0, or return None if one is unset or occurs twice in a frame."""
    if not len(track_ids) or any(track_ids[row] in (None, -1) for row in rows):
        return None
    numbers: dict[Any, int] = {}
    tracks = [numbers.setdefault(track_ids[row], len(numbers)) for row in rows]
    return np.array(tracks) if len(set(zip(frames.tolist(), tracks, strict=True))) == len(rows) else None


def _list_frame_ranges(frames: np.ndarray) -> list[tuple[int, int]]:
    """Return the start and the stop of each run of equal values in the sorted `frames`."""
    return list(pairwise([0, *(np.flatnonzero(np.diff(frames)) + 1).tolist(), len(frames)]))


def _merge_split_bodies(points: np.ndarray, frames: np.ndarray, is_visible: np.ndarray) -> np.ndarray:
    """Merge, in place, adjacent detections of a frame that have no joint in common. Return the mask of those left."""
    is_kept = np.ones(len(points), bool)
    masks = [int.from_bytes(row) for row in np.packbits(is_visible, axis=1)]
    for start, stop in _list_frame_ranges(frames):
        for first, second in combinations(range(start, stop), 2):
            if masks[first] & masks[second] or not (is_kept[first] and is_kept[second]):
                continue
            parts = [points[row, is_visible[row], :2].astype(float) for row in (first, second)]
            gap = scipy.spatial.distance.cdist(*parts).min()
            if gap <= max(np.ptp(part, axis=0).max() for part in parts):
                points[first, is_visible[second]] = points[second, is_visible[second]]
                is_visible[first] |= is_visible[second]
                masks[first] |= masks[second]
                is_kept[second] = False
    return is_kept


def _match_by_position(points: np.ndarray, frames: np.ndarray, is_visible: np.ndarray) -> np.ndarray:
    """Assign each frame's detections to the tracks whose last detections have the least total distance from them."""
    coordinates = np.where(is_visible[..., None], points[..., :2], 0).astype(float)
    positions = coordinates[..., 0] + 1j * coordinates[..., 1]
    centers = positions.sum(-1, keepdims=True) / is_visible.sum(-1, keepdims=True)
    radii = (np.abs(positions - centers) * is_visible).max(-1)
    padded = np.concatenate([positions, np.zeros_like(positions[:1])])  # row -1 stands for a track not yet started

    def compute_costs(rows: slice, other_positions: np.ndarray) -> np.ndarray:
        """Return the mean distance of shared joints. With none it is the radius, beyond which a new track starts."""
        is_shared = is_visible[rows, None] & (other_positions != 0)
        counts = is_shared.sum(-1)
        distances = (np.abs(positions[rows, None] - other_positions) * is_shared).sum(-1)
        return np.where(counts, distances, radii[rows, None]) / np.maximum(counts, 1)

    ranges = _list_frame_ranges(frames)
    track_count = max(stop - start for start, stop in ranges)
    # Usually every track occurs in the previous frame, so the costs for the preceding rows are computed at once.
    starts = np.searchsorted(frames, frames)
    preceding_rows = (starts[:, None] + np.arange(-track_count, 0)).clip(-1)
    preceding_costs = np.hstack([compute_costs(slice(None), padded[rows, None]) for rows in preceding_rows.T])
    last_rows, assign = [-1] * track_count, scipy.optimize.linear_sum_assignment
    tracks: list[int] = []
    for start, stop in ranges:
        if start == 0:
            matched = list(range(stop))
        elif min(last_rows) == start - track_count >= 0:
            by_row = sorted(range(track_count), key=last_rows.__getitem__)
            matched = [by_row[column] for column in assign(preceding_costs[start:stop])[1].tolist()]
        else:
            matched = assign(compute_costs(slice(start, stop), padded[last_rows]))[1].tolist()
        for row, track in enumerate(matched, start):
            last_rows[track] = row
        tracks += matched
    return np.unique(tracks, return_inverse=True)[1]
