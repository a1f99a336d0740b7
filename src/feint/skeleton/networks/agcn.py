"""One stream of 2s-AGCN (Shi, Zhang, Cheng and Lu, CVPR 2019)."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from feint.skeleton.layout import NTU, Layout
from feint.skeleton.networks.architecture import Architecture
from feint.skeleton.networks.backbone import Backbone, BackboneConfig, list_block_sizes
from feint.skeleton.networks.graph import Graph, make_benchmark_graph
from feint.skeleton.networks.inspection import CheckpointInfo, StateDict, describe_weights, list_block_widths
from feint.skeleton.networks.keymaps import (
    BLOCK,
    COMMON_RULES,
    LAYER,
    KeyRule,
    map_conv_bn,
    map_skip_connections,
    move_partitions_to_inputs,
)
from feint.skeleton.networks.layers import (
    BlockSize,
    Conv,
    init_kaiming,
    init_near_zero,
    make_skip_connection,
    mix_joints,
)
from feint.skeleton.networks.preset import TrainingPreset
from feint.skeleton.networks.spec import NetworkSpec


class AGCN(Backbone):
    """Blocks of adaptive graph convolutions and temporal convolutions."""

    def __init__(self, config: BackboneConfig) -> None:
        sizes = list_block_sizes(config)
        blocks = [
            GraphTemporalBlock(
                AdaptiveGraph(size.in_channels, size.out_channels, config.graph.make_partitions()),
                Conv(size.out_channels, size.out_channels, 9, size.stride),
                size,
            )
            for size in sizes
        ]
        super().__init__(config, blocks, sizes[-1].out_channels, config.person_count)
        self.init_classifier()


class GraphTemporalBlock(nn.Module):
    """A graph module and a temporal module with skip connections: the block of 2s-AGCN and CTR-GCN."""

    def __init__(self, graph: nn.Module, temporal: nn.Module, size: BlockSize) -> None:
        super().__init__()
        in_channels, out_channels, stride, is_first = size
        self.graph = graph
        self.down = make_skip_connection(in_channels, out_channels)
        self.temporal = temporal
        self.skip = None if is_first else make_skip_connection(in_channels, out_channels, stride)
        for module in self.children():
            if module is not graph:
                init_kaiming(module)

    def forward(self, x: Tensor) -> Tensor:
        y = self.temporal((self.graph(x) + self.down(x)).relu_())
        return y.relu() if self.skip is None else (y + self.skip(x)).relu_()


class AdaptiveGraph(nn.Module):
    """Mixes joints by a fixed graph, a learned one, and one that attention computes from the clip."""

    partitions: Tensor

    def __init__(self, in_channels: int, out_channels: int, partitions: Tensor) -> None:
        super().__init__()
        self.register_buffer("partitions", partitions, persistent=False)
        self.learned = nn.Parameter(torch.full_like(partitions, 1e-6))
        self.embed = Conv(in_channels, 6 * (out_channels // 4), norm=False)
        self.project = Conv(3 * in_channels, out_channels)
        init_kaiming(self)
        nn.init.normal_(self.embed.conv.weight, std=math.sqrt(2 / (out_channels // 4)))
        nn.init.normal_(self.project.conv.weight, std=math.sqrt(2 / (3 * in_channels * out_channels)))
        init_near_zero(self.project)

    def forward(self, x: Tensor) -> Tensor:
        sources, destinations = self.embed(x).unflatten(-1, (2, 3, -1)).permute(3, 0, 4, 2, 1, 5).flatten(-2)
        scores = (destinations @ sources.mT).float() / sources.shape[-1]
        mixers = scores.softmax(-1) + (self.partitions + self.learned).mT
        return self.project(mix_joints(mixers.transpose(1, 2), x))


def _make_checkpoint_graph(layout: Layout) -> Graph:
    """RobustBenchHAR reverses HDM05's edges, and subtracts 1 from their indices as if they were one-based."""
    graph = make_benchmark_graph(layout)
    if layout == NTU:
        return graph
    return replace(graph, edges=[((inner - 1) % 25, (outer - 1) % 25) for outer, inner in graph.edges])


def inspect_keys(state: StateDict) -> CheckpointInfo | None:
    """Recognize the authors' checkpoints."""
    if (weight := state.get("l1.gcn1.conv_a.0.weight")) is None:
        return None
    architecture = Architecture(block_widths=list_block_widths(state, "l{}.gcn1.bn.weight", first_index=1))
    return describe_weights(state, state["l1.gcn1.PA"].shape[-1], weight.shape[1], architecture)


KEY_MAP = [
    *COMMON_RULES,
    *map_skip_connections(LAYER, BLOCK),
    KeyRule(rf"{LAYER}\.gcn1\.PA", f"{BLOCK}.graph.learned"),
    KeyRule(rf"{LAYER}\.gcn1\.conv_[ab]\.\d\.", f"{BLOCK}.graph.embed.conv."),
    KeyRule(rf"{LAYER}\.gcn1\.conv_d\.\d\.weight", f"{BLOCK}.graph.project.conv.weight", move_partitions_to_inputs),
    KeyRule(rf"{LAYER}\.gcn1\.conv_d\.\d\.bias", f"{BLOCK}.graph.project.conv.bias", lambda b: b.view(3, -1).sum(0)),
    KeyRule(rf"{LAYER}\.gcn1\.bn\.", f"{BLOCK}.graph.project.norm."),
    *map_conv_bn(rf"{LAYER}\.tcn1", f"{BLOCK}.temporal"),
]

SPEC = NetworkSpec(
    build=AGCN,
    paper_preset=TrainingPreset("sgd", 0.1, 1e-4, 50, milestones=(30 / 50, 40 / 50)),
    key_map=KEY_MAP,
    inspect_keys=inspect_keys,
    make_checkpoint_graph=_make_checkpoint_graph,
)
