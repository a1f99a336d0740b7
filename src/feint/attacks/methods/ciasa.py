"""Liu, Akhtar and Mian, "Adversarial attack on skeleton-based human action recognition", TNNLS 2022."""

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from feint.attacks.loop import IterativeAttack
from feint.attacks.state import Recipe, Run
from feint.errors import FeintError
from feint.models.inference import compute_input_gradient
from feint.runtime.rng import PerSampleRNG
from feint.skeleton.domain import require_skeleton_domain
from feint.skeleton.motion import (
    compute_bone_lengths,
    compute_bones,
    compute_time_difference,
    find_complete_bones,
    find_complete_differences,
    restore_bone_lengths,
)

CHANNEL_COUNT = 32


class CIASA(IterativeAttack):
    """Adam on the classification loss with smoothness and discriminator penalties. Skeletons only."""

    smoothness: float = Field(default=10.0, ge=0)
    """The weight of the penalty on the mean squared acceleration."""
    realism: float = Field(default=10.0, ge=0)
    """The weight of the penalty from a discriminator on the angles between bones."""
    keep_bones: bool = True
    """Restore the clean bone lengths after every step, before the projection onto the budget."""

    @model_validator(mode="after")
    def _check_rule(self) -> "CIASA":
        if self.rule != "sign":
            raise FeintError(f"CIASA steps with Adam and does not use 'rule': expected the default, got '{self.rule}'.")
        return self

    def recipe(self, run: Run) -> Recipe:
        domain = require_skeleton_domain(run.domain, "CIASA")
        layout, removed_pose = domain.layout, domain.to_joint_positions(torch.zeros_like(run.clean))
        lengths = compute_bone_lengths(domain.to_joint_positions(run.clean), layout)
        is_present, is_recorded = run.mask.any(dim=(1, 3)).flatten(1), domain.find_recorded_joints(run.clean)
        has_bone, has_acceleration = find_complete_bones(is_recorded, layout), find_complete_differences(is_recorded, 2)
        # Turns the mean over all accelerations into the mean over complete ones, in a unit of about a meter.
        acceleration_weight = (
            has_acceleration.shape[1:].numel() / has_acceleration.flatten(1).sum(1).clamp_min(1).double()
        )
        acceleration_weight = (acceleration_weight / domain.coordinate_scale**2).float()
        discriminators = Discriminators(layout.joint_count, run.rng.fold_in("discriminator"))
        discriminator_optimizer = torch.optim.Adam(discriminators.parameters(), 1e-3)
        position, bound = run.clean.clone(), run.element_bound
        optimizer = torch.optim.Adam(
            [position], self.step_size * (1 if isinstance(bound, Tensor) else bound), maximize=True
        )

        def compute_bone_cosines(x: Tensor) -> Tensor:
            bones = compute_bones(domain.get_coordinates(x) + removed_pose, layout.bone_parents) * has_bone
            directions = F.normalize(bones.permute(0, 2, 4, 3, 1), dim=-1, eps=1e-6)
            return (directions @ directions.mT).flatten(1, 2)

        def average_over_frames(values: Tensor) -> Tensor:
            return (values * is_present).sum(1) / is_present.sum(1).clamp_min(1)

        clean_cosines = compute_bone_cosines(run.clean)

        def regularize_gradient(gradient: Tensor) -> Tensor:
            x = run.x.detach().requires_grad_()
            real_scores, fake_scores = discriminators(clean_cosines, compute_bone_cosines(x))
            acceleration = compute_time_difference(domain.get_coordinates(x), 2) * has_acceleration
            acceleration_loss = acceleration_weight * acceleration.square().flatten(1).mean(1)
            realism_loss = average_over_frames((fake_scores - 1).square())
            penalty = self.smoothness * acceleration_loss + self.realism * realism_loss
            discriminator_optimizer.zero_grad()
            discriminator_loss = average_over_frames((real_scores - 1).square() + fake_scores.square()).sum()
            discriminator_loss.backward(inputs=list(discriminators.parameters()), retain_graph=True)
            direction = (gradient - compute_input_gradient(penalty, x)) * run.mask
            discriminator_optimizer.step()
            return direction

        def apply_adam_step(x: Tensor, direction: Tensor) -> Tensor:
            # Adam has one learning rate, so per-sample bounds scale a step that starts from 0.
            (position.zero_() if isinstance(bound, Tensor) else position.copy_(x)).grad = direction
            optimizer.step()
            x = x + bound * position if isinstance(bound, Tensor) else position
            if not self.keep_bones:
                return x
            mask = domain.get_coordinates(run.mask) & has_bone
            restored = restore_bone_lengths(domain.get_coordinates(x) + removed_pose, lengths, mask, layout)
            return domain.replace_coordinates(x, restored - removed_pose)

        return Recipe(filter=regularize_gradient, update=apply_adam_step)


class Discriminators(nn.Module):
    """One least-squares discriminator for each clip, so that no result depends on the rest of the batch.

    Each is two 3 x 3 convolutions, a linear layer and a ReLU, on a frame's cosines between bones. There is no
    nonlinearity before the ReLU, so the layers are composed into one matrix, and a frame costs one dot product.

    Args:
        joint_count: The number of joints, which is the size of each cosine matrix.
        rng: Initializes the weights. It has one key for each clip.
    """

    def __init__(self, joint_count: int, rng: PerSampleRNG) -> None:
        super().__init__()
        self.joint_count, output_size = joint_count, max(joint_count - 4, 1)

        def make_parameter(fan_in: int, *shape: int) -> nn.Parameter:
            return nn.Parameter(rng.sample_uniform(-1, 1, *shape) / fan_in**0.5)

        self.first_kernel = make_parameter(9, CHANNEL_COUNT, 1, 3, 3)
        self.second_kernel = make_parameter(9 * CHANNEL_COUNT, CHANNEL_COUNT, CHANNEL_COUNT, 3, 3)
        self.linear = make_parameter(CHANNEL_COUNT * output_size**2, CHANNEL_COUNT, output_size, output_size)
        # 0.5 is midway between the targets 0 and 1, and the ReLU has a gradient there.
        self.bias = nn.Parameter(torch.full((len(rng), 1), 0.5, device=rng.device))

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        """Map each tensor of (N, frames, joints, joints) cosines to (N, frames) scores."""
        composed = self.linear.flatten(0, 1)[None]
        for kernel in (self.second_kernel, self.first_kernel):
            composed = F.conv_transpose2d(composed, kernel.flatten(0, 1), groups=len(self.bias))
        matrix = composed[0, :, : self.joint_count, : self.joint_count].flatten(1)
        return [((cosines.flatten(2) * matrix[:, None]).sum(2) + self.bias).relu() for cosines in inputs]
