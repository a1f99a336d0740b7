"""The base class of the built-in backbones, and the network that sums their streams."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from feint.models.network import Network
from feint.skeleton.networks.architecture import Architecture
from feint.skeleton.networks.graph import Graph
from feint.skeleton.networks.layers import BlockSize, InputNorm, scale_channels
from feint.skeleton.networks.streams import compute_stream_input


@dataclass(frozen=True)
class BackboneConfig:
    """The argument of `NetworkSpec.build`.

    Attributes:
        graph: The joint graph, with its adjacency matrices.
        frame_count: The number of frames of each clip.
        person_count: The number of persons of each clip.
        class_count: The number of logits to return.
        width: The requested multiplier on the number of channels.
        channel_count: The number of input channels: 2 or 3 coordinates, then auxiliary ones such as a confidence.
        architecture: The structure of an imported built-in network.
    """

    graph: Graph
    frame_count: int
    person_count: int
    class_count: int
    width: float
    channel_count: int = 3
    architecture: Architecture = field(default_factory=Architecture)

    @property
    def joint_count(self) -> int:
        """The number of joints of each person."""
        return self.graph.joint_count

    @property
    def input_shape(self) -> tuple[int, int, int, int]:
        """The shape of one clip: (channels, frames, joints, persons)."""
        return self.channel_count, self.frame_count, self.joint_count, self.person_count


def list_block_sizes(config: BackboneConfig) -> list[BlockSize]:
    """Return the sizes of the blocks of ST-GCN and its successors."""
    widths = config.architecture.block_widths
    if config.width != 1:
        widths = tuple(width * scale_channels(widths[0], config.width, 8) // widths[0] for width in widths)
    later_sizes = [BlockSize(before, after, 2 if after > before else 1) for before, after in pairwise(widths)]
    return [BlockSize(config.channel_count, widths[0], 1, is_first=True), *later_sizes]


class Backbone(nn.Module):
    """One stream, whose weights all persons share. It maps (N, C, frames, joints, persons) to (N, classes).

    Args:
        config: The input and output sizes.
        blocks: Applied in order to (N * persons, frames, joints, channels).
        feature_count: The number of pooled features that the linear classifier reads.
        norm_person_count: The number of persons with their own input statistics; None for no input norm.
    """

    cpu_chunk_size = 8
    batch_repeat_count = 1
    absent_features: Tensor | None

    def __init__(
        self, config: BackboneConfig, blocks: Iterable[nn.Module], feature_count: int, norm_person_count: int | None
    ) -> None:
        super().__init__()
        self.config = config
        feature_shape = config.joint_count, config.channel_count
        self.input = None if norm_person_count is None else InputNorm(norm_person_count, *feature_shape)
        self.blocks = nn.Sequential(*blocks)
        self.classify = nn.Linear(feature_count, config.class_count)
        self.register_buffer("absent_features", None, persistent=False)

    def forward(self, x: Tensor, present_count: int | None = None) -> Tensor:
        """Return logits. After fusion, persons from index `present_count` use precomputed features of a zero input."""
        if self.absent_features is None or present_count is None:
            features = self.compute_person_features(x, x.shape[-1])
        else:
            absent_features = self.absent_features[:, present_count:].expand(len(x), -1, -1)
            features = torch.cat([self.compute_person_features(x, present_count), absent_features], 1)
        with torch.autocast(x.device.type, enabled=False):
            return self.classify(features.mean(1))

    def compute_person_features(self, x: Tensor, present_count: int) -> Tensor:
        """Return the float32 features of the first persons, of shape (N, present_count, features)."""
        persons = self.normalize_inputs(x)[:, :present_count].flatten(0, 1)
        if torch.is_autocast_enabled(x.device.type):
            persons = persons.to(torch.get_autocast_dtype(x.device.type))
        return self.compute_pooled_features(persons.contiguous()).unflatten(0, (len(x), present_count))

    def normalize_inputs(self, x: Tensor) -> Tensor:
        """Map (N, C, frames, joints, persons) to normalized (N, persons, frames, joints, channels)."""
        return x.permute(0, 4, 2, 3, 1) if self.input is None else self.input(x)

    def compute_pooled_features(self, x: Tensor) -> Tensor:
        """Map (batch, frames, joints, channels) to (batch, features)."""
        return average_positions(self.blocks(x))

    def fuse_norms(self) -> None:
        """Precompute the features of absent persons, once the submodules are fused for inference."""
        if self.config.person_count > 1:
            zero_clip = self.classify.weight.new_zeros(1, *self.config.input_shape)
            self.absent_features = self.compute_person_features(zero_clip, self.config.person_count)

    def init_classifier(self) -> None:
        """Initialize the last layer as 2s-AGCN and its successors do."""
        nn.init.normal_(self.classify.weight, std=math.sqrt(2 / self.config.class_count))


def average_positions(x: Tensor) -> Tensor:
    """Average (batch, frames, joints, channels) to float32 (batch, channels)."""
    return x.mean(1).float().mean(1)


class SkeletonNetwork(Network):
    """The weighted sum of the logits of one or more streams.

    Args:
        backbones: A `Backbone` or `BackboneAdapter` for each stream.
        config: The configuration that the backbones were built with.
        streams: The input of each backbone, from `STREAM_NAMES`.
        stream_weights: The factor on each stream's logits; 1 for all if None.
        averaged_count: The number of trailing channels that a bone or a motion averages instead of subtracting.
    """

    bone_parents: Tensor

    def __init__(
        self,
        backbones: Sequence[Any],
        config: BackboneConfig,
        streams: Sequence[str],
        stream_weights: Sequence[float] | None,
        averaged_count: int,
    ) -> None:
        super().__init__()
        self.backbone_config = config
        self.backbones = nn.ModuleList(backbones)
        self.streams, self.averaged_count = list(streams), averaged_count
        self.stream_weights = list(stream_weights or [1.0] * len(streams))
        self.cpu_chunk_size, self.batch_repeat_count = backbones[0].cpu_chunk_size, backbones[0].batch_repeat_count
        self.register_buffer("bone_parents", torch.tensor(config.graph.bone_parents), persistent=False)

    @property
    def reads_next_frames(self) -> bool:
        """Whether a stream was trained on the motion before frame sampling, as in pyskl and MMAction2.

        A pipeline then appends, as further channels, the recording's frame after each sampled frame.
        """
        has_motion = any(stream.endswith("motion") for stream in self.streams)
        return has_motion and self.backbone_config.architecture.variant == "pyskl"

    def derive_input(self, x: Tensor, stream: str) -> Tensor:
        """Return the input of `stream` for clips `x`, which may have the channels of `reads_next_frames`."""
        channel_count, next_frames = self.backbone_config.channel_count, None
        if x.shape[1] == 2 * channel_count:
            x, next_frames = x.split(channel_count, 1)
        return compute_stream_input(x, stream, self.bone_parents, self.averaged_count, next_frames)

    def forward_streams(self, x: Tensor, present_count: int | None = None) -> Tensor:
        logits = [
            weight * backbone(self.derive_input(x, stream), present_count)
            for backbone, stream, weight in zip(self.backbones, self.streams, self.stream_weights, strict=True)
        ]
        return torch.stack(logits, 1)

    def bind_mask(self, mask: Tensor) -> Callable[[Tensor], Tensor]:
        presence = mask.flatten(0, -2).any(0).tolist() if mask.shape[-1] > 1 else []  # avoids a GPU synchronization
        present_count = max((index + 1 for index, is_present in enumerate(presence) if is_present), default=1)
        return partial(self.forward_streams, present_count=present_count)

    def list_feature_layers(self) -> list[str]:
        block_count = len(self.get_submodule("backbones.0.blocks")._modules)
        return [
            f"backbones.{stream}.blocks.{block}"
            for block in range(block_count)
            for stream in range(len(self.backbones))
        ]
