"""Bone vectors and lengths."""

import torch

from feint.skeleton import motion


def test_restore_bone_lengths_preserves_directions(data, clips):
    x, layout = clips[0], data.domain.layout
    doubled = motion.restore_bone_lengths(
        x, 2 * motion.compute_bone_lengths(x, layout), torch.ones_like(x).bool(), layout
    )
    torch.testing.assert_close(
        motion.compute_bones(doubled, layout.bone_parents), 2 * motion.compute_bones(x, layout.bone_parents)
    )
