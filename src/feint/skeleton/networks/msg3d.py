"""One stream of MS-G3D (Liu, Zhang, Chen, Wang and Ouyang, CVPR 2020)."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from feint.skeleton.networks.architecture import Architecture
from feint.skeleton.networks.backbone import Backbone, BackboneConfig
from feint.skeleton.networks.inspection import CheckpointInfo, StateDict, describe_weights
from feint.skeleton.networks.keymaps import (
    BLOCK,
    COMMON_RULES,
    KeyRule,
    map_conv_bn,
    map_multi_scale,
    map_sequential,
)
from feint.skeleton.networks.layers import BlockSize, Conv, MultiScaleTemporal, make_skip_connection, scale_channels
from feint.skeleton.networks.preset import TrainingPreset
from feint.skeleton.networks.spec import NetworkSpec


class MSG3D(Backbone):
    """Three stages of multi-scale spatial and spatial-temporal graph convolutions."""

    cpu_chunk_size = 4

    def __init__(self, config: BackboneConfig) -> None:
        base_channels, adjacency = scale_channels(96, config.width, 6), config.graph.make_adjacency()
        sizes = [
            BlockSize(config.channel_count, base_channels, 1, is_first=True),
            BlockSize(base_channels, 2 * base_channels, 2),
            BlockSize(2 * base_channels, 4 * base_channels, 2),
        ]
        stages = [Stage(size, adjacency, *config.architecture.scale_counts) for size in sizes]
        super().__init__(config, stages, 4 * base_channels, config.person_count)


class Stage(nn.Module):
    """Sums a factorized spatial-then-temporal pathway and two windowed (G3D) pathways."""

    def __init__(self, size: BlockSize, adjacency: Tensor, spatial_scale_count: int, window_scale_count: int) -> None:
        super().__init__()
        in_channels, out_channels, stride, is_first = size
        hidden_channels = out_channels if is_first else in_channels
        self.spatial = Aggregation(in_channels, hidden_channels, adjacency, spatial_scale_count)
        self.first = TemporalUnit(hidden_channels, out_channels, stride)
        self.second = TemporalUnit(out_channels, out_channels)
        self.windows = nn.ModuleList(
            Window(size, hidden_channels, adjacency, length, window_scale_count) for length in (3, 5)
        )
        self.last = TemporalUnit(out_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        joints_first = x.permute(2, 0, 1, 3).contiguous()
        y = self.second(self.first(self.spatial(joints_first).permute(1, 2, 0, 3).contiguous()).relu_())
        for window in self.windows:
            y = y + window(joints_first).permute(1, 2, 0, 3)
        return self.last(y.relu_()).relu_()


class TemporalUnit(nn.Module):
    """A multi-scale temporal convolution with a skip connection."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.branches = MultiScaleTemporal(in_channels, out_channels, 3, (1, 2, 3, 4), stride)
        self.skip = make_skip_connection(in_channels, out_channels, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.branches(x) + self.skip(x)


class Aggregation(nn.Module):
    """Aggregates each node's neighbors at every distance. The node axis is first, so this is one large product."""

    stack: Tensor

    def __init__(self, in_channels: int, out_channels: int, adjacency: Tensor, scale_count: int) -> None:
        super().__init__()
        self.register_buffer("stack", make_scale_adjacency(adjacency, scale_count), persistent=False)
        self.learned = nn.Parameter(torch.empty_like(self.stack).uniform_(-1e-6, 1e-6))
        self.combine = Conv(in_channels, out_channels, scale_count, pad=False)

    def forward(self, x: Tensor) -> Tensor:
        """Map (nodes, batch, time, inputs) to (nodes, batch, time, outputs)."""
        gathered = (self.stack + self.learned).transpose(0, 1).flatten(0, 1).to(x.dtype) @ x.flatten(1)
        return self.combine(gathered.view(len(x), len(self.stack), -1, x.shape[-1])).relu().view(*x.shape[:3], -1)


class Window(nn.Module):
    """A graph convolution that treats `length` consecutive frames as one graph."""

    def __init__(self, size: BlockSize, hidden_channels: int, adjacency: Tensor, length: int, scale_count: int) -> None:
        super().__init__()
        self.length, self.stride = length, size.stride
        self.spatial = Aggregation(size.in_channels, hidden_channels, adjacency.repeat(length, length), scale_count)
        self.collapse = Conv(hidden_channels, size.out_channels, length, pad=False)

    def forward(self, x: Tensor) -> Tensor:
        joint_count, batch_size, frame_count, _ = x.shape
        padded = F.pad(x, (0, 0, self.length // 2, self.length // 2))
        nodes = torch.cat([padded[:, :, shift : shift + frame_count : self.stride] for shift in range(self.length)])
        y = self.spatial(nodes)
        return self.collapse(y.view(1, self.length, -1, y.shape[-1])).view(joint_count, batch_size, y.shape[2], -1)


def make_scale_adjacency(adjacency: Tensor, scale_count: int) -> Tensor:
    """Return, for each distance, the normalized adjacency of nodes exactly that far apart, plus self-loops."""
    reachable = identity = torch.eye(len(adjacency))
    adjacencies = [identity]
    for _ in range(1, scale_count):
        next_reachable = (reachable @ adjacency).clamp_max(1)
        adjacencies.append(next_reachable - reachable + identity)
        reachable = next_reachable
    stack = torch.stack(adjacencies)
    scale = stack.sum(2).rsqrt()
    return scale[:, :, None] * stack * scale[:, None, :]


def inspect_keys(state: StateDict) -> CheckpointInfo | None:
    """Recognize the authors' checkpoints. A learned graph has the shape (scales * nodes, nodes)."""
    if (graph := state.get("sgcn1.0.A_res")) is None:
        return None
    window_graph, weight = state["gcn3d1.gcn3d.0.gcn3d.1.A_res"], state["sgcn1.0.mlp.layers.0.weight"]
    scale_counts = len(graph) // graph.shape[1], len(window_graph) // window_graph.shape[1]
    info = describe_weights(
        state, graph.shape[1], weight.shape[1] // scale_counts[0], Architecture(scale_counts=scale_counts)
    )
    return replace(info, width=len(weight) / 96)


def map_aggregation(pattern: str, name: str) -> list[KeyRule]:
    """Return the rules for one `Aggregation`."""
    return [
        KeyRule(rf"{pattern}\.A_res", f"{name}.learned"),
        KeyRule(rf"{pattern}\.mlp\.layers\.0\.weight", f"{name}.combine.conv.weight", is_kernel_major=True),
        *map_sequential(rf"{pattern}\.mlp\.layers", f"{name}.combine"),
    ]


KEY_MAP = [
    *COMMON_RULES,
    *map_aggregation(r"sgcn(\d)\.0", f"{BLOCK}.spatial"),
    *map_multi_scale(r"sgcn(\d)\.1", f"{BLOCK}.first.branches"),
    *map_conv_bn(r"sgcn(\d)\.1\.residual", f"{BLOCK}.first.skip"),
    *map_multi_scale(r"sgcn(\d)\.2", f"{BLOCK}.second.branches"),
    *map_multi_scale(r"tcn(\d)", f"{BLOCK}.last.branches"),
    *map_aggregation(r"gcn3d(\d)\.gcn3d\.(\d)\.gcn3d\.1", BLOCK + ".windows.{2}.spatial"),
    KeyRule(r"gcn3d(\d)\.gcn3d\.(\d)\.out_conv\.", BLOCK + ".windows.{2}.collapse.conv."),
    KeyRule(r"gcn3d(\d)\.gcn3d\.(\d)\.out_bn\.", BLOCK + ".windows.{2}.collapse.norm."),
]

SPEC = NetworkSpec(
    build=MSG3D,
    paper_preset=TrainingPreset("sgd", 0.05, 5e-4, 50, 32, milestones=(30 / 50, 40 / 50)),
    key_map=KEY_MAP,
    inspect_keys=inspect_keys,
)
