"""FR-Head (Zhou, Liu and Wang, CVPR 2023): CTR-GCN, trained with a feature refinement loss."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from feint.skeleton.networks import ctrgcn
from feint.skeleton.networks.backbone import BackboneConfig, list_block_sizes
from feint.skeleton.networks.layers import Conv
from feint.skeleton.networks.spec import AuxiliaryLoss

BLOCK_WEIGHTS = {0: 0.1, 4: 0.2, 7: 0.5, 9: 1.0}
LOSS_WEIGHT = 0.1
EMBEDDING_SIZE = 256
TEMPERATURE = 0.125
AMBIGUITY_WEIGHT = 0.125


class RefinementLoss(AuxiliaryLoss):
    """Contrasts the spatial and the temporal features of four blocks with a prototype of each class."""

    layer_names = tuple(f"blocks.{block}" for block in BLOCK_WEIGHTS)

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        sizes = list_block_sizes(config)
        self.spatial, self.temporal = nn.ModuleList(), nn.ModuleList()
        for block in BLOCK_WEIGHTS:
            frame_count = math.ceil(config.frame_count / math.prod(size.stride for size in sizes[: block + 1]))
            self.spatial.append(Branch(sizes[block].out_channels, config.joint_count, config.class_count))
            self.temporal.append(Branch(sizes[block].out_channels, frame_count, config.class_count))

    def forward(self, features: list[Tensor], logits: Tensor, labels: Tensor) -> Tensor:
        probabilities, total = logits.detach().softmax(1), logits.new_zeros(())
        for weight, block, *branches in zip(BLOCK_WEIGHTS.values(), features, self.spatial, self.temporal, strict=True):
            clips = block.unflatten(0, (len(labels), -1)).float().mean(1)
            for branch, averaged_axis in zip(branches, (1, 2), strict=True):
                total = total + weight * branch(clips.mean(averaged_axis), probabilities, labels)
        return LOSS_WEIGHT * total


class Branch(nn.Module):
    """Embeds one block's pooled features, and tracks a moving average of each class's embedding."""

    prototypes: Tensor

    def __init__(self, channels: int, position_count: int, class_count: int) -> None:
        super().__init__()
        reduced_channels = max(EMBEDDING_SIZE // position_count, 1)
        self.embed = nn.Sequential(
            Conv(channels, reduced_channels),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(reduced_channels * position_count, EMBEDDING_SIZE),
        )
        self.register_buffer("prototypes", torch.randn(class_count, EMBEDDING_SIZE))

    def forward(self, x: Tensor, probabilities: Tensor, labels: Tensor) -> Tensor:
        loss, prototypes = compute_contrastive_loss(self.embed(x.unsqueeze(1)), self.prototypes, probabilities, labels)
        self.prototypes = prototypes.detach()
        return loss


def compute_contrastive_loss(
    features: Tensor, prototypes: Tensor, probabilities: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the loss, and the prototypes moved toward the batch's correctly classified clips.

    Args:
        features: Embeddings of shape (N, features).
        prototypes: Class embeddings of shape (classes, features).
        probabilities: The predicted distribution, of shape (N, classes).
        labels: Class indices of shape (N,).
    """
    actual, predicted = (F.one_hot(indices, len(prototypes)).float() for indices in (labels, probabilities.argmax(1)))

    def compute_centers(members: Tensor) -> tuple[Tensor, Tensor]:
        counts = members.sum(0)[:, None]
        return members.T @ features / counts.clamp_min(1), counts > 0

    correct, has_correct = compute_centers(actual * predicted)
    prototypes = torch.where(has_correct, 0.9 * prototypes + 0.1 * correct, prototypes)
    normalized = F.normalize(features, dim=1)
    scores = normalized @ F.normalize(prototypes, dim=1).T
    loss = features.new_zeros(())
    for members, sign in (
        (actual * (1 - predicted), 1),
        ((1 - actual) * predicted, -1),
    ):  # false negatives, false positives
        center, has_members = compute_centers(members)
        shift = (sign * normalized @ F.normalize(center, dim=1).T - 1) * has_members.T
        loss = loss + F.cross_entropy(
            (scores + AMBIGUITY_WEIGHT * actual * (1 - probabilities) * shift) / TEMPERATURE, labels
        )
    return loss, prototypes


SPEC = replace(ctrgcn.SPEC, build_auxiliary_loss=RefinementLoss)
