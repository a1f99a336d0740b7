"""ST-GCN++ (Duan, Wang, Chen and Lin, ACM Multimedia 2022)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from feint.skeleton.networks.backbone import Backbone, BackboneConfig, list_block_sizes
from feint.skeleton.networks.inspection import CheckpointInfo, StateDict
from feint.skeleton.networks.keymaps import COMMON_RULES, KeyRule, map_sequential, map_skip_connections
from feint.skeleton.networks.layers import BlockSize, Conv, Norm, make_skip_connection
from feint.skeleton.networks.preset import TrainingPreset
from feint.skeleton.networks.spec import NetworkSpec
from feint.skeleton.networks.stgcn import PYSKL_LAYER, SPATIAL_RULES, PartitionedBlock, describe_pyskl_weights

DILATIONS = (1, 2, 3, 4)


class STGCNPlusPlus(Backbone):
    """Blocks of graph convolutions on a learned graph, and six-branch temporal convolutions."""

    cpu_chunk_size = 4

    def __init__(self, config: BackboneConfig) -> None:
        sizes = list_block_sizes(config)
        blocks = [Block(size, config.graph.make_partitions()) for size in sizes]
        super().__init__(config, blocks, sizes[-1].out_channels, config.architecture.norm_person_count)


class Block(PartitionedBlock):
    """A graph convolution with a skip connection of its own, then the temporal module."""

    def __init__(self, size: BlockSize, partitions: Tensor) -> None:
        super().__init__(size, len(partitions))
        in_channels, out_channels, stride, is_first = size
        self.parts = nn.Parameter(partitions)
        self.down = make_skip_connection(in_channels, out_channels)
        self.temporal = BranchedTemporal(out_channels, stride)
        self.skip = None if is_first else make_skip_connection(in_channels, out_channels, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.temporal((self.convolve_joints(self.parts, x) + self.down(x)).relu_())
        return y.relu() if self.skip is None else (y + self.skip(x)).relu_()


class BranchedTemporal(nn.Module):
    """Four dilated convolutions, a max-pool and a pointwise branch, concatenated and then projected."""

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        narrow = channels // (len(DILATIONS) + 2)
        self.widths, self.stride = [channels - (len(DILATIONS) + 1) * narrow, *[narrow] * len(DILATIONS)], stride
        self.entry = Conv(channels, channels - narrow)
        self.dilated = nn.ModuleList(
            Conv(width, width, 3, stride, dilation=dilation, norm=False)
            for width, dilation in zip(self.widths, DILATIONS, strict=False)
        )
        self.pointwise = Conv(channels, narrow, 1, stride, norm=False)
        self.joined_norm = Norm(channels)
        self.project = Conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        *entries, pool_input = self.entry(x).relu().split(self.widths, dim=-1)
        branches = [conv(entry) for conv, entry in zip(self.dilated, entries, strict=True)]
        pooled = F.max_pool2d(pool_input.contiguous().permute(0, 3, 1, 2), (3, 1), (self.stride, 1), (1, 0))
        joined = torch.cat([*branches, pooled.permute(0, 2, 3, 1), self.pointwise(x)], dim=-1)
        return self.project(self.joined_norm(joined).relu())


def inspect_keys(state: StateDict) -> CheckpointInfo | None:
    """Recognize the checkpoints of pyskl and MMAction2."""
    is_match = "backbone.gcn.0.tcn.branches.0.0.weight" in state and "backbone.gcn.0.gcn.conv.weight" in state
    return describe_pyskl_weights(state) if is_match else None


BRANCHES, TEMPORAL = rf"{PYSKL_LAYER}\.tcn\.branches", "blocks.{1}.temporal"
KEY_MAP = [
    *COMMON_RULES,
    *SPATIAL_RULES,
    *map_skip_connections(PYSKL_LAYER, "blocks.{1}"),
    *map_sequential(rf"{BRANCHES}\.[0-4]", f"{TEMPORAL}.entry"),
    KeyRule(rf"{BRANCHES}\.([0-3])\.3\.conv\.", TEMPORAL + ".dilated.{2}.conv."),
    KeyRule(rf"{BRANCHES}\.5\.", f"{TEMPORAL}.pointwise.conv."),
    KeyRule(rf"{PYSKL_LAYER}\.tcn\.transform\.0\.", f"{TEMPORAL}.joined_norm."),
    KeyRule(rf"{PYSKL_LAYER}\.tcn\.transform\.2\.", f"{TEMPORAL}.project.conv."),
    KeyRule(rf"{PYSKL_LAYER}\.tcn\.bn\.", f"{TEMPORAL}.project.norm."),
]

SPEC = NetworkSpec(
    build=STGCNPlusPlus,
    paper_preset=TrainingPreset("sgd", 0.1, 5e-4, 80, 128),
    key_map=KEY_MAP,
    inspect_keys=inspect_keys,
    zero_filled_keys=("spatial.conv.bias",),
)
