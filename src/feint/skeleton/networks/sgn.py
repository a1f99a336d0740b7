"""SGN (Zhang, Lan, Zeng, Xing, Xue and Zheng, CVPR 2020)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from feint.skeleton.networks.backbone import Backbone, BackboneConfig
from feint.skeleton.networks.inspection import CheckpointInfo, StateDict
from feint.skeleton.networks.keymaps import BLOCK, COMMON_RULES, KeyRule
from feint.skeleton.networks.layers import Conv, InputNorm, init_kaiming, scale_channels
from feint.skeleton.networks.preset import TrainingPreset
from feint.skeleton.networks.spec import NetworkSpec

BASE_CHANNELS = 64


class SGN(Backbone):
    """Three graph convolutions on a graph that attention computes for each frame, then temporal convolutions.

    The authors' network reads one person. With more, each is a separate sample, and their features are averaged.
    """

    cpu_chunk_size = 16

    def __init__(self, config: BackboneConfig) -> None:
        base = scale_channels(BASE_CHANNELS, config.width, 8)
        blocks = [
            EmbeddingGraphConv(2 * base, 2 * base),
            GraphConv(2 * base, 4 * base),
            PooledGraphConv(4 * base, 4 * base),
            FrameConv(4 * base, 8 * base),
        ]
        super().__init__(config, blocks, 8 * base, norm_person_count=None)
        # The features of these norms are ordered by channel, then by joint.
        self.position_norm = InputNorm(1, config.channel_count, config.joint_count)
        self.velocity_norm = InputNorm(1, config.channel_count, config.joint_count)
        self.position_embedding = _make_embedding(config.channel_count, base, base)
        self.velocity_embedding = _make_embedding(config.channel_count, base, base)
        self.joint_embedding = _make_embedding(config.joint_count, base, base)
        self.frame_embedding = _make_embedding(config.frame_count, base, 4 * base)
        self.query, self.key = nn.Conv2d(2 * base, 4 * base, 1), nn.Conv2d(2 * base, 4 * base, 1)
        init_kaiming(self)

    def normalize_inputs(self, x: Tensor) -> Tensor:
        positions = x.transpose(1, 3)
        velocities = positions.diff(dim=2, prepend=positions[:, :, :1])
        return torch.cat([self.position_norm(positions).mT, self.velocity_norm(velocities).mT], dim=-1)

    def compute_pooled_features(self, x: Tensor) -> Tensor:
        positions, velocities = x.chunk(2, dim=-1)
        dynamics = self.position_embedding(positions) + self.velocity_embedding(velocities)
        joint_codes = self.joint_embedding(torch.eye(x.shape[2], dtype=x.dtype, device=x.device)[None, None])[0, 0]
        frame_codes = self.frame_embedding(torch.eye(x.shape[1], dtype=x.dtype, device=x.device)[None, :, None])
        graphs = self._compute_graphs(dynamics, joint_codes)
        first, second, third, frame_conv = self.blocks
        y = third(second(first(dynamics, graphs, joint_codes), graphs), graphs)
        return frame_conv(y + frame_codes).amax((1, 2)).float()

    def _compute_graphs(self, dynamics: Tensor, joint_codes: Tensor) -> Tensor:
        """Return [clip, frame, destination, source]: attention among joints with features (dynamics, joint code).

        The two projections are merged into one bilinear form, in which the joint codes' terms are the same in every
        frame. The keys' bias is constant along the softmax axis, so it is omitted.
        """
        keys = self.key.weight.flatten(1)
        from_dynamics, from_codes = (self.query.weight.flatten(1).T @ keys).chunk(2)
        dynamic_weights, code_weights = from_dynamics.chunk(2, dim=1)
        dynamic_offsets, code_offsets = (joint_codes @ from_codes + self.query.get_parameter("bias") @ keys).chunk(2, 1)
        scores = (dynamics @ dynamic_weights).add_(dynamic_offsets) @ dynamics.mT
        return (
            (scores + dynamics @ (code_weights @ joint_codes.T) + code_offsets @ joint_codes.T)
            .softmax(-1)
            .to(scores.dtype)
        )


class GraphConv(nn.Module):
    """A pointwise convolution of each joint's aggregated neighbors together with the joint itself."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.combine = Conv(2 * in_channels, out_channels)

    def forward(self, x: Tensor, graphs: Tensor) -> Tensor:
        weight, bias = self._get_weights(x)
        return self._activate(_sum_products(bias, [graphs @ x, x], weight.chunk(2)))

    def _get_weights(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (inputs, outputs) weight and the bias, in the precision of `x`."""
        return self.combine.conv.weight.flatten(1).T.to(x.dtype), self.combine.conv.get_parameter("bias").to(x.dtype)

    def _activate(self, x: Tensor) -> Tensor:
        return self.combine.normalize(x).relu()


class EmbeddingGraphConv(GraphConv):
    """A graph convolution whose last input channels are joint codes, which it projects once and not in every frame."""

    def forward(self, x: Tensor, graphs: Tensor, joint_codes: Tensor) -> Tensor:  # type: ignore[override]
        weight, bias = self._get_weights(x)
        neighbor_weight, neighbor_code_weight, self_weight, self_code_weight = weight.chunk(4)
        weights = neighbor_weight, self_weight, joint_codes @ neighbor_code_weight
        return self._activate(_sum_products(bias + joint_codes @ self_code_weight, [graphs @ x, x, graphs], weights))


class PooledGraphConv(GraphConv):
    """A graph convolution followed by the maximum over joints. It returns (batch, frames, 1, channels)."""

    def forward(self, x: Tensor, graphs: Tensor) -> Tensor:
        is_fused = self.combine.norm is None
        if is_fused and x.is_cpu and x.dtype == torch.float32:
            return SparseMaximum.apply(graphs @ x, x, *self._get_weights(x))
        return super().forward(x, graphs).amax(2, keepdim=True)


class SparseMaximum(torch.autograd.Function):
    """The maximum over joints of a rectified linear layer with two inputs and constant weights.

    Each output depends on one joint, so the backward pass sums a few rows of the weight for each joint in place of
    a dense product.
    """

    @staticmethod
    def forward(context: Any, neighbors: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        y = _sum_products(bias, [neighbors, x], weight.chunk(2))
        maximum, joints = F.max_pool2d(y.permute(0, 3, 1, 2), (1, y.shape[2]), return_indices=True)
        maximum = maximum.permute(0, 2, 3, 1).relu()
        context.save_for_backward(weight, maximum, joints.permute(0, 2, 3, 1))
        context.input_shape = x.shape
        return maximum

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        weight, maximum, positions = context.saved_tensors
        batch_size, frame_count, joint_count, _ = context.input_shape
        gradient = (gradients[0] * (maximum > 0)).flatten()
        entries = gradient.nonzero()[:, 0]
        rows = (positions + frame_count * joint_count * torch.arange(batch_size).view(-1, 1, 1, 1)).flatten()[entries]
        entries = entries[rows.int().argsort(stable=True)]
        counts = rows.bincount(minlength=batch_size * frame_count * joint_count)
        channels, offsets, scales = entries % weight.shape[1], counts.cumsum(0) - counts, gradient[entries]
        input_gradients = [
            F.embedding_bag(channels, half.T.contiguous(), offsets, mode="sum", per_sample_weights=scales)
            for half in weight.chunk(2)
        ]
        return *(flat.view(context.input_shape) for flat in input_gradients), None, None


def _sum_products(bias: Tensor, inputs: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
    """Return `bias` plus each input times its (inputs, outputs) weight, without concatenating the inputs."""
    total = bias.expand(*inputs[0].shape[:-1], -1).flatten(0, -2)
    for index, (x, weight) in enumerate(zip(inputs, weights, strict=True)):
        total = (total.addmm_ if index else total.addmm)(x.flatten(0, -2), weight)
    return total.view(*inputs[0].shape[:-1], -1)


class FrameConv(nn.Module):
    """A temporal and a pointwise convolution, with channel dropout between them."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.temporal = Conv(in_channels, in_channels, 3)
        self.dropout = nn.Dropout(0.2)
        self.pointwise = Conv(in_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        y = self.temporal(x).relu()
        return self.pointwise(y * self.dropout(torch.ones_like(y[:, :1])) if self.training else y).relu()


def _make_embedding(in_channels: int, hidden_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(
        Conv(in_channels, hidden_channels, norm=False),
        nn.ReLU(),
        Conv(hidden_channels, out_channels, norm=False),
        nn.ReLU(),
    )


def inspect_keys(state: StateDict) -> CheckpointInfo | None:
    """Recognize the authors' checkpoints."""
    if "compute_g1.g1.cnn.weight" not in state:
        return None
    base_channels, channel_count = state["joint_embed.cnn.1.cnn.weight"].shape[:2]
    return CheckpointInfo(
        sources=("official",),
        class_count=len(state["fc.weight"]),
        joint_count=state["spa_embed.cnn.0.cnn.weight"].shape[1],
        channel_count=channel_count,
        person_count=1,
        frame_count=state["tem_embed.cnn.0.cnn.weight"].shape[1],
        width=base_channels / BASE_CHANNELS,
    )


KEY_MAP = [
    *COMMON_RULES,
    KeyRule(r"joint_embed\.cnn\.0\.bn\.", "position_norm.norm."),
    KeyRule(r"dif_embed\.cnn\.0\.bn\.", "velocity_norm.norm."),
    KeyRule(r"joint_embed\.cnn\.(\d)\.cnn\.", "position_embedding.{1-}.conv."),
    KeyRule(r"dif_embed\.cnn\.(\d)\.cnn\.", "velocity_embedding.{1-}.conv."),
    KeyRule(r"spa_embed\.cnn\.(\d)\.cnn\.", "joint_embedding.{1}.conv."),
    KeyRule(r"tem_embed\.cnn\.(\d)\.cnn\.", "frame_embedding.{1}.conv."),
    KeyRule(r"compute_g1\.g1\.cnn\.", "query."),
    KeyRule(r"compute_g1\.g2\.cnn\.", "key."),
    KeyRule(r"gcn(\d)\.w1?\.cnn\.weight", f"{BLOCK}.combine.conv.weight", lambda joined: torch.cat(joined.chunk(2), 1)),
    KeyRule(r"gcn(\d)\.w1\.cnn\.bias", f"{BLOCK}.combine.conv.bias"),
    KeyRule(r"gcn(\d)\.bn\.", f"{BLOCK}.combine.norm."),
    KeyRule(r"cnn\.cnn1\.", "blocks.3.temporal.conv."),
    KeyRule(r"cnn\.bn1\.", "blocks.3.temporal.norm."),
    KeyRule(r"cnn\.cnn2\.", "blocks.3.pointwise.conv."),
    KeyRule(r"cnn\.bn2\.", "blocks.3.pointwise.norm."),
]

SPEC = NetworkSpec(
    build=SGN,
    paper_preset=TrainingPreset(
        "adamw", 1e-3, 1e-4, 120, milestones=(60 / 120, 90 / 120, 110 / 120), label_smoothing=0.1
    ),
    key_map=KEY_MAP,
    inspect_keys=inspect_keys,
)
