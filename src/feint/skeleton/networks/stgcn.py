"""ST-GCN (Yan, Xiong and Lin, AAAI 2018)."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from feint.skeleton.networks.architecture import Architecture
from feint.skeleton.networks.backbone import Backbone, BackboneConfig, list_block_sizes
from feint.skeleton.networks.graph import Graph
from feint.skeleton.networks.inspection import CheckpointInfo, StateDict, describe_weights, list_block_widths
from feint.skeleton.networks.keymaps import (
    COMMON_RULES,
    KeyRule,
    map_conv_bn,
    map_sequential,
    move_partitions_to_inputs,
)
from feint.skeleton.networks.layers import BlockSize, Conv, make_skip_connection, mix_joints
from feint.skeleton.networks.preset import DEFAULT_PRESET, TrainingPreset
from feint.skeleton.networks.spec import NetworkSpec


class STGCN(Backbone):
    """Blocks of graph and temporal convolutions on a fixed graph with learned edge weights."""

    def __init__(self, config: BackboneConfig) -> None:
        sizes = list_block_sizes(config)
        partitions = make_spatial_partitions(config.graph)
        blocks = [Block(size, partitions) for size in sizes]
        super().__init__(config, blocks, sizes[-1].out_channels, config.architecture.norm_person_count)


class PartitionedBlock(nn.Module):
    """The base class of blocks that start with ST-GCN's graph convolution.

    It mixes joints before expanding the channels, which takes a third of the memory traffic of the usual order.
    """

    def __init__(self, size: BlockSize, partition_count: int) -> None:
        super().__init__()
        self.part_bias = nn.Parameter(torch.zeros(partition_count, size.out_channels))
        self.spatial = Conv(partition_count * size.in_channels, size.out_channels)

    def convolve_joints(self, adjacency: Tensor, x: Tensor) -> Tensor:
        """Apply the graph convolution and its norm, with an `adjacency` of shape (partition, source, destination)."""
        mixers = adjacency.permute(2, 0, 1)
        # In the paper's order each partition's bias passes through the mixing, so it differs between joints.
        return self.spatial(mix_joints(mixers, x), offset=mixers.sum(2) @ self.part_bias)


class Block(PartitionedBlock):
    """A graph convolution and a temporal convolution, with a skip connection around both."""

    parts: Tensor

    def __init__(self, size: BlockSize, partitions: Tensor) -> None:
        super().__init__(size, len(partitions))
        in_channels, out_channels, stride, is_first = size
        self.register_buffer("parts", partitions.clone())
        self.importance = nn.Parameter(torch.ones_like(partitions))
        self.temporal = Conv(out_channels, out_channels, 9, stride)
        self.dropout = nn.Dropout(0.0 if is_first else 0.5)
        self.skip = None if is_first else make_skip_connection(in_channels, out_channels, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.convolve_joints(self.parts * self.importance, x)
        y = self.dropout(self.temporal(y.relu_()))
        return y.relu() if self.skip is None else (y + self.skip(x)).relu_()


def make_spatial_partitions(graph: Graph) -> Tensor:
    """Return the adjacency of the spatial partitioning, as (partition, source, destination).

    As in the authors' code, all joints beyond the center's neighbors count as equally distant.
    """
    adjacency = graph.make_adjacency()
    links = adjacency / adjacency.sum(0)
    level = 2 - adjacency[graph.center]
    level[graph.center] = 0
    is_self, is_outward = torch.eye(graph.joint_count, dtype=torch.bool), level[:, None] < level
    return torch.stack([links * is_self, links * (~is_self & ~is_outward), links * is_outward])


def inspect_keys(state: StateDict) -> CheckpointInfo | None:
    """Recognize the checkpoints of the authors, mmskeleton, pyskl and MMAction2."""
    if "backbone.gcn.0.tcn.conv.weight" in state and "backbone.gcn.0.gcn.conv.weight" in state:
        return describe_pyskl_weights(state)
    if (weight := state.get("st_gcn_networks.0.gcn.conv.weight")) is None:
        return None
    architecture = Architecture(block_widths=list_block_widths(state, "st_gcn_networks.{}.tcn.0.weight"))
    return describe_weights(state, state["A"].shape[-1], weight.shape[1], architecture, has_person_norm=False)


def describe_pyskl_weights(state: StateDict) -> CheckpointInfo:
    """Describe a checkpoint of the backbone class that ST-GCN and ST-GCN++ share in pyskl and MMAction2."""
    joint_count, channel_count = (
        state["backbone.gcn.0.gcn.A"].shape[-1],
        state["backbone.gcn.0.gcn.conv.weight"].shape[1],
    )
    architecture = Architecture(block_widths=list_block_widths(state, "backbone.gcn.{}.gcn.bn.weight"))
    return describe_weights(state, joint_count, channel_count, architecture, has_person_norm=False)


OFFICIAL_LAYER, PYSKL_LAYER = r"st_gcn_networks\.(\d+)", r"backbone\.gcn\.(\d+)"
ANY_LAYER = r"(?:st_gcn_networks|backbone\.gcn)\.(\d+)"
SPATIAL_RULES = [
    KeyRule(rf"{ANY_LAYER}\.gcn\.conv\.weight", "blocks.{1}.spatial.conv.weight", move_partitions_to_inputs),
    KeyRule(rf"{ANY_LAYER}\.gcn\.conv\.bias", "blocks.{1}.part_bias"),
    KeyRule(rf"{ANY_LAYER}\.(?:tcn\.0|gcn\.bn)\.", "blocks.{1}.spatial.norm."),
    KeyRule(rf"{PYSKL_LAYER}\.gcn\.A$", "blocks.{1}.parts"),
]
KEY_MAP = [
    *COMMON_RULES,
    *SPATIAL_RULES,
    KeyRule(r"A$", "blocks.*.parts"),
    KeyRule(r"edge_importance\.(\d+)", "blocks.{1}.importance"),
    KeyRule(rf"{OFFICIAL_LAYER}\.tcn\.2\.", "blocks.{1}.temporal.conv."),
    KeyRule(rf"{OFFICIAL_LAYER}\.tcn\.3\.", "blocks.{1}.temporal.norm."),
    *map_sequential(rf"{OFFICIAL_LAYER}\.residual", "blocks.{1}.skip"),
    KeyRule(rf"{PYSKL_LAYER}\.gcn\.PA$", "blocks.{1}.importance"),
    *map_conv_bn(rf"{PYSKL_LAYER}\.tcn", "blocks.{1}.temporal"),
    *map_conv_bn(rf"{PYSKL_LAYER}\.residual", "blocks.{1}.skip"),
]

SPEC = NetworkSpec(
    build=STGCN,
    default_preset=replace(DEFAULT_PRESET, epochs=75),
    paper_preset=TrainingPreset("sgd", 0.1, 1e-4, 80, milestones=(10 / 80, 40 / 80)),
    key_map=KEY_MAP,
    inspect_keys=inspect_keys,
    zero_filled_keys=("spatial.conv.bias",),
)
