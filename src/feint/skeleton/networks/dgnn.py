"""DGNN (Shi, Zhang, Cheng and Lu, CVPR 2019), spatial stream, in the form of its common PyTorch port."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from feint.skeleton.motion import compute_bones
from feint.skeleton.networks.backbone import Backbone, BackboneConfig, average_positions, list_block_sizes
from feint.skeleton.networks.graph import Graph
from feint.skeleton.networks.keymaps import (
    BLOCK,
    COMMON_RULES,
    LAYER,
    KeyRule,
    map_conv_bn,
)
from feint.skeleton.networks.layers import (
    BlockSize,
    Conv,
    InputNorm,
    init_kaiming,
    make_skip_connection,
    mix_joints,
)
from feint.skeleton.networks.preset import TrainingPreset
from feint.skeleton.networks.spec import NetworkSpec


class DGNN(Backbone):
    """Ten directed graph blocks. Joint and edge features are concatenated along the batch axis."""

    cpu_chunk_size = 4
    batch_repeat_count = 2
    bone_parents: Tensor

    def __init__(self, config: BackboneConfig) -> None:
        sizes = list_block_sizes(config)
        super().__init__(
            config, (Block(size, config.graph) for size in sizes), 2 * sizes[-1].out_channels, config.person_count
        )
        self.bone_input = InputNorm(config.person_count, config.joint_count, config.channel_count)
        self.register_buffer("bone_parents", torch.tensor(config.graph.bone_parents), persistent=False)
        self.init_classifier()

    def normalize_inputs(self, x: Tensor) -> Tensor:
        return torch.cat([super().normalize_inputs(x), self.bone_input(compute_bones(x, self.bone_parents))], dim=-1)

    def compute_pooled_features(self, x: Tensor) -> Tensor:
        features = average_positions(self.blocks(torch.cat(x.chunk(2, dim=-1))))
        return torch.cat(features.chunk(2), dim=1)


class Block(nn.Module):
    """Updates joints from their edges and edges from their joints, then convolves both over time."""

    def __init__(self, size: BlockSize, graph: Graph) -> None:
        super().__init__()
        in_channels, out_channels, stride, is_first = size
        incidence = F.one_hot(torch.tensor(graph.directed_edges).T, graph.joint_count).mT.float()
        self.incidence = nn.Parameter(incidence / incidence.sum((0, 2))[:, None] + 1e-6)  # [end, joint, edge]
        self.joints = Conv(3 * in_channels, out_channels)
        self.edges = Conv(3 * in_channels, out_channels)
        self.temporal = Conv(out_channels, out_channels, 9, stride)
        self.skip = None if is_first else make_skip_connection(in_channels, out_channels, stride, kernel=9)
        init_kaiming(nn.ModuleList(module for module in (self.temporal, self.skip) if module is not None))

    def forward(self, x: Tensor) -> Tensor:
        joints, edges = x.chunk(2)
        new_joints = self.joints(torch.cat([joints, mix_joints(self.incidence.transpose(0, 1), edges)], dim=-1))
        new_edges = self.edges(torch.cat([edges, mix_joints(self.incidence.permute(2, 0, 1), joints)], dim=-1))
        # One call for joints and edges, so that the shared norm trains on the statistics that it is evaluated with.
        y = self.temporal(torch.cat([new_joints, new_edges]).relu_())
        return y.relu() if self.skip is None else (y + self.skip(x)).relu_()


KEY_MAP = [
    *COMMON_RULES,
    KeyRule(r"data_bn_e\.", "bone_input.norm."),
    KeyRule(rf"{LAYER}\.dgn\.(?:source|target)_M", f"{BLOCK}.incidence"),
    KeyRule(rf"{LAYER}\.dgn\.H_v\.", f"{BLOCK}.joints.conv."),
    KeyRule(rf"{LAYER}\.dgn\.bn_v\.", f"{BLOCK}.joints.norm."),
    KeyRule(rf"{LAYER}\.dgn\.H_e\.", f"{BLOCK}.edges.conv."),
    KeyRule(rf"{LAYER}\.dgn\.bn_e\.", f"{BLOCK}.edges.norm."),
    *map_conv_bn(rf"{LAYER}\.tcn\.tempconv", f"{BLOCK}.temporal"),
    *map_conv_bn(rf"{LAYER}\.residual\.tempconv", f"{BLOCK}.skip"),
]

SPEC = NetworkSpec(
    build=DGNN,
    paper_preset=TrainingPreset("sgd", 0.1, 5e-4, 120, 32, milestones=(60 / 120, 90 / 120)),
    freeze_fractions={"incidence": 10 / 120},
    key_map=KEY_MAP,
    make_checkpoint_graph=Graph.from_layout,
)
