"""Differentiable random transforms of (N, coordinates, frames, joints, persons) clips, in 2-D or 3-D.

All preserve the shape and are linear, so an absent person stays zero. Those that crop in time take `is_present`, a
(N, 1, frames, joints, persons) mask. With it, they crop within each clip's own length, and skip missing joints.
"""

import math

import torch
from torch import Tensor

from feint.core.tensor_ops import reshape_per_sample
from feint.runtime.rng import PerSampleRNG
from feint.skeleton.motion import count_frames

MAX_DENSE_FRAMES = 300  # up to this frame count, interpolation uses a (frames, frames) matrix for each clip
MIN_PRESENT_WEIGHT = 1e-3


def augment_clips(x: Tensor, rng: PerSampleRNG, is_present: Tensor | None = None) -> Tensor:
    """Crop in time to 80 to 100%, rotate by up to 0.2 rad about each axis or in the plane, and scale by up to 10%."""
    frame_count = x.shape[2] if is_present is None else count_frames(is_present)
    length = rng.sample_uniform(0.8, 1) * frame_count
    cropped = _crop_present_joints(x, rng.sample_uniform(0, 1) * (frame_count - length), length, is_present)
    vectors = rng.sample_uniform(-0.2, 0.2, 3)
    if x.shape[1] == 2:
        vectors[:, :2].zero_()
    matrices = _make_rotation_matrices(vectors) * rng.sample_uniform(0.9, 1.1, 1, 1)
    return _apply_matrices(matrices, cropped) * (x != 0).any(dim=(2, 3), keepdim=True)  # a constant depth of 0 stays 0


def diversify_clips(x: Tensor, rng: PerSampleRNG, is_present: Tensor | None = None) -> Tensor:
    """Apply RobustBenchHAR's DIM transform: crop in time to 95 to 100%, then either shear or corrupt some joints."""
    frame_count, joint_count = x.shape[2] if is_present is None else count_frames(is_present), x.shape[3]
    length = (rng.sample_uniform(0.95, 1) * frame_count).floor().clamp_min(1)
    x = _crop_present_joints(x, (rng.sample_uniform(0, 1) * (frame_count - length + 1)).floor(), length, is_present)

    identity = torch.eye(3, device=x.device)
    is_sheared = rng.sample_bernoulli(0.5, 1)
    shear = rng.sample_uniform(-1, 1, 3, 3) * (1 - identity) * is_sheared[:, :, None]
    x = _apply_matrices(identity + shear, x)

    joint_indices = rng.sample_integers(joint_count, round(0.6 * joint_count))  # 15 of NTU's 25, with replacement
    is_corrupted = torch.zeros(len(x), joint_count, dtype=torch.bool, device=x.device).scatter(1, joint_indices, True)
    is_corrupted &= ~is_sheared
    # The matrix is either random or zero, with equal probability.
    corrupted = _apply_matrices(rng.sample_uniform(-1, 1, 3, 3) * rng.sample_bernoulli(0.5, 1, 1), x)
    return corrupted.where(is_corrupted[:, None, None, :, None], x)


def rotate_right_angle(x: Tensor, rng: PerSampleRNG, up_axis: int) -> Tensor:
    """Rotate each clip about the coordinate axis `up_axis` by 90, 180 or 270 degrees, or a 2-D clip in its plane."""
    axis = 2 if x.shape[1] == 2 else up_axis
    angles = (1 + rng.sample_integers(3, 1)) * math.pi / 2
    return _apply_matrices(_make_rotation_matrices(angles * torch.eye(3, device=x.device)[axis]), x)


def crop_in_time(x: Tensor, start: Tensor, length: Tensor, frame_counts: Tensor | None = None) -> Tensor:
    """Resample an interval of each clip to the full frame count, by linear interpolation with half-pixel centers.

    Args:
        x: (N, channels, frames, joints, persons) clips.
        start: The (N,) first frames of the intervals, which may be fractional.
        length: The (N,) lengths of the intervals, in frames.
        frame_counts: The (N,) lengths to resample to instead. Later frames repeat the end of the interval.
    """
    frame_count = x.shape[2]
    is_dense = frame_count <= MAX_DENSE_FRAMES
    dtype = torch.float32 if is_dense else torch.float64  # float32 resolves only 1/128 frame at frame 100,000
    output_length = frame_count if frame_counts is None else frame_counts[:, None]
    centers = (torch.arange(frame_count, dtype=dtype, device=x.device) + 0.5) * length[:, None] / output_length - 0.5
    positions = start[:, None] + centers.clamp_min(0).minimum(length[:, None] - 1).clamp_min(0)
    if not is_dense:
        lower_indices = positions.floor().long().clamp_max(frame_count - 1)
        upper_indices = (lower_indices + 1).clamp_max(frame_count - 1)
        fractions = (positions - lower_indices).to(x.dtype)[:, None, :, None, None]
        return _select_frames(x, lower_indices).lerp(_select_frames(x, upper_indices), fractions)
    weights = (1 - (positions[:, :, None] - torch.arange(frame_count, device=x.device)).abs()).clamp_min(0)
    return torch.einsum("nts,ncsvp->nctvp", weights, x)


def _crop_present_joints(x: Tensor, start: Tensor, length: Tensor, is_present: Tensor | None) -> Tensor:
    """Crop in time with weights that exclude missing joints. A joint without a present neighbor keeps its position."""
    if is_present is None:
        return crop_in_time(x, start, length)
    cropped = crop_in_time(
        torch.cat([x * is_present, is_present.to(x.dtype)], 1), start, length, count_frames(is_present)
    )
    sums, weights = cropped[:, :-1], cropped[:, -1:].detach()
    return (sums / weights.clamp_min(MIN_PRESENT_WEIGHT)).where(weights > MIN_PRESENT_WEIGHT, x)


def _select_frames(x: Tensor, frame_indices: Tensor) -> Tensor:
    """Select (N, frames) indices from each clip.

    The backward pass of `gather` is deterministic only on the CPU, and that of advanced indexing only on CUDA.
    """
    if x.is_cpu:
        return x.gather(2, frame_indices[:, None, :, None, None].expand_as(x))
    return x[torch.arange(len(x), device=x.device)[:, None], :, frame_indices].transpose(1, 2).contiguous()


def _make_rotation_matrices(vectors: Tensor) -> Tensor:
    """Convert (N, 3) axis-angle vectors to (N, 3, 3) rotation matrices, by Rodrigues' formula."""
    identity = torch.eye(3, device=vectors.device)
    angles = vectors.norm(dim=1).clamp_min(1e-12)
    cross = torch.linalg.cross(identity[None], (vectors / angles[:, None])[:, None])
    return (
        identity
        + reshape_per_sample(angles.sin(), cross) * cross
        + reshape_per_sample(1 - angles.cos(), cross) * cross @ cross
    )


def _apply_matrices(matrices: Tensor, x: Tensor) -> Tensor:
    """Multiply the coordinates of each clip by its matrix in the (N, 3, 3) `matrices`, or its top-left block in 2-D."""
    return (matrices[:, : x.shape[1], : x.shape[1]] @ x.flatten(2)).view(x.shape)
