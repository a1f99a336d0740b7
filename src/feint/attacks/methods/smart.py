"""Wang et al., "Understanding the robustness of skeleton-based action recognition under adversarial attack",
CVPR 2021."""

import torch
from pydantic import Field
from torch import Tensor

from feint.attacks.loop import IterativeAttack
from feint.attacks.state import EarlyStop, Recipe, Run, StepRule
from feint.core.tensor_ops import normalize_l2
from feint.models.inference import compute_input_gradient
from feint.skeleton.domain import SkeletonDomain, require_skeleton_domain
from feint.skeleton.motion import (
    compute_bone_lengths,
    compute_time_difference,
    find_complete_bones,
    find_complete_differences,
)

FRAMES_PER_SECOND = 30


class SMART(IterativeAttack):
    """Trades the classification loss against a perceptual loss, and stops at the decision boundary. Skeletons only.

    To use the step settings of the other attacks, set rule="sign", step_size=0.25 and early_stop="never".
    """

    perceptual: float = Field(default=0.4, ge=0, le=1)
    """The weight of the perceptual gradient. The classification gradient has weight 1 - `perceptual`."""
    step_size: float = Field(default=1.0, gt=0)
    rule: StepRule = "raw"
    early_stop: EarlyStop = "sample"

    def recipe(self, run: Run) -> Recipe:
        domain = require_skeleton_domain(run.domain, "SMART")

        def combine_gradients(gradient: Tensor) -> Tensor:
            x = run.x.detach().requires_grad_()
            perceptual_gradient = compute_input_gradient(perceptual_loss(x, run.clean, domain), x) * run.mask
            return (1 - self.perceptual) * normalize_l2(gradient) - self.perceptual * normalize_l2(perceptual_gradient)

        return Recipe(filter=combine_gradients)


def perceptual_loss(x: Tensor, clean: Tensor, domain: SkeletonDomain) -> Tensor:
    """Return each clip's weighted squared changes of bone length, position and acceleration."""
    layout, delta, is_recorded = domain.layout, domain.get_coordinates(x - clean), domain.find_recorded_joints(clean)
    weights = torch.tensor([[0.04 if joint in layout.spine else 0.02] for joint in range(layout.joint_count)])
    lengths, clean_lengths = (compute_bone_lengths(domain.to_joint_positions(clip), layout) for clip in (x, clean))
    length_change = (lengths - clean_lengths) * find_complete_bones(is_recorded, layout)[:, 0]
    position = (weights.to(x, non_blocking=True) * delta.square()).flatten(1).sum(1)
    difference = compute_time_difference(delta, 2) * find_complete_differences(is_recorded, 2)
    acceleration = (difference * FRAMES_PER_SECOND**2).square().flatten(1).sum(1)
    return 0.7 * length_change.square().flatten(1).sum(1) + 0.3 * (0.6 * position + 0.4 * acceleration)
