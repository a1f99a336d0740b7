"""Bone vectors, time differences and distortion measures of (N, coordinates, frames, joints, persons) clips."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from feint.skeleton.layout import Layout


def compute_bones(x: Tensor, parents: list[int] | Tensor) -> Tensor:
    """Return each joint's offset from its parent, in the shape of `x`. In `parents`, the root is its own parent."""
    return x - x[:, :, :, torch.as_tensor(parents).to(x.device, non_blocking=True)]


def compute_bone_lengths(x: Tensor, layout: Layout) -> Tensor:
    """Return the (N, frames, joints, persons) distances from each joint to its parent."""
    # The offset of 1e-8 keeps the gradient finite where two joints coincide.
    return (compute_bones(x, layout.bone_parents) + 1e-8).square().sum(1).clamp_min(1e-20).sqrt()


def compute_time_difference(x: Tensor, order: int) -> Tensor:
    """Return the finite difference of `order` over time, which has `order` fewer frames than `x`."""
    return x.diff(order, dim=2)


def find_complete_bones(is_present: Tensor, layout: Layout) -> Tensor:
    """Map a (N, 1, frames, joints, persons) mask of joints to the mask of those whose parent is also in it."""
    return (
        is_present & is_present[:, :, :, torch.as_tensor(layout.bone_parents).to(is_present.device, non_blocking=True)]
    )


def find_complete_differences(is_present: Tensor, order: int) -> Tensor:
    """Return the mask of the values of `compute_time_difference` whose frames are all in the mask `is_present`."""
    for _ in range(order):
        is_present = is_present[:, :, 1:] & is_present[:, :, :-1]
    return is_present


def count_frames(is_present: Tensor) -> Tensor:
    """Return the (N,) lengths, at least 1, of clips without their trailing padding, from a mask of their elements."""
    frame_numbers = torch.arange(1, is_present.shape[2] + 1, device=is_present.device)
    return (is_present.any(dim=(1, 3, 4)) * frame_numbers).amax(1).clamp_min(1)


def fill_missing_joints(x: Tensor) -> Tensor:
    """Replace each missing joint by its last recorded position or, before it is recorded, by its first."""
    is_present = (x != 0).any(1, keepdim=True)
    frame_indices = torch.arange(x.shape[2], device=x.device)[:, None, None]
    first_indices = is_present.byte().argmax(2, keepdim=True)
    return x.gather(2, frame_indices.where(is_present, first_indices).cummax(2).values.expand_as(x))


def map_unpadded_clips(function: Callable[[Tensor, Tensor], Tensor], x: Tensor, frame_counts: Tensor) -> Tensor:
    """Apply `function` to the clips of each length without their padding, and zero-pad its outputs.

    Args:
        function: Maps (M, channels, length, joints, persons) clips and their (M,) indices in `x` to outputs that have
            the frames on axis 2.
        x: (N, channels, frames, joints, persons) clips.
        frame_counts: Their (N,) lengths.
    """
    groups = {count: (frame_counts == count).nonzero()[:, 0] for count in frame_counts.unique().tolist()}
    outputs = [
        F.pad(function(x[indices, :, :count], indices), (0, 0, 0, 0, 0, x.shape[2] - count))
        for count, indices in groups.items()
    ]
    return torch.cat(outputs)[torch.cat(list(groups.values())).argsort()]


def restore_bone_lengths(x: Tensor, lengths: Tensor, mask: Tensor, layout: Layout) -> Tensor:
    """Return `x` with its bones rescaled, from the root to the leaves, preserving their directions.

    Args:
        x: (N, coordinates, frames, joints, persons) joint positions.
        lengths: The (N, frames, joints, persons) target bone lengths.
        mask: The perturbation mask, of the shape of `x`. Masked-out coordinates are unchanged.
        layout: The kinematic tree.
    """
    rescaled_bones = compute_bones(x, layout.bone_parents) * (lengths / compute_bone_lengths(x, layout)).unsqueeze(1)
    restored = x.clone()
    for joint in layout.depth_first_order[1:]:
        position = restored[:, :, :, layout.parents[joint]] + rescaled_bones[:, :, :, joint]
        restored[:, :, :, joint] = position.where(mask[:, :, :, joint], x[:, :, :, joint])
    return restored


def measure_distortion(
    clean: Tensor, adversarial: Tensor, is_present: Tensor, is_recorded: Tensor, layout: Layout
) -> dict[str, Tensor]:
    """Measure the mean change per joint between clean and adversarial clips.

    Args:
        clean: (N, coordinates, frames, joints, persons) joint positions.
        adversarial: The perturbed positions, of the same shape.
        is_present: (N, frames, joints, persons) booleans that select the joints to average over.
        is_recorded: (N, 1, frames, joints, persons) booleans. A bone or an acceleration needs all of its joints.
        layout: The kinematic tree.

    Returns:
        (N,) values for "displacement", "bone_change" and "acceleration" (per frame squared), in the data's units.
    """

    def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
        return (values * mask).flatten(1).sum(1) / mask.flatten(1).sum(1).clamp_min(1)

    def compute_vector_norms(vectors: Tensor) -> Tensor:
        return vectors.square().sum(1).sqrt()

    delta = adversarial - clean
    has_bone = (torch.arange(layout.joint_count, device=clean.device) != layout.center).unsqueeze(1)
    length_change = (compute_bone_lengths(adversarial, layout) - compute_bone_lengths(clean, layout)).abs()
    return {
        "displacement": compute_masked_mean(compute_vector_norms(delta), is_present),
        "bone_change": compute_masked_mean(
            length_change, is_present & has_bone & find_complete_bones(is_recorded, layout)[:, 0]
        ),
        "acceleration": compute_masked_mean(
            compute_vector_norms(compute_time_difference(delta, 2)),
            is_present[:, 1:-1] & find_complete_differences(is_recorded, 2)[:, 0],
        ),
    }
