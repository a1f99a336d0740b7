"""CTR-GCN (Chen et al., ICCV 2021)."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from feint.skeleton.networks.agcn import GraphTemporalBlock
from feint.skeleton.networks.architecture import Architecture
from feint.skeleton.networks.backbone import Backbone, BackboneConfig, list_block_sizes
from feint.skeleton.networks.inspection import CheckpointInfo, StateDict, describe_weights, list_block_widths
from feint.skeleton.networks.keymaps import (
    BLOCK,
    COMMON_RULES,
    LAYER,
    KeyRule,
    map_multi_scale,
    map_skip_connections,
)
from feint.skeleton.networks.layers import BlockSize, Conv, MultiScaleTemporal, Norm
from feint.skeleton.networks.preset import TrainingPreset
from feint.skeleton.networks.spec import NetworkSpec


class CTRGCN(Backbone):
    """Blocks of channel-wise graph convolutions and multi-scale temporal convolutions."""

    def __init__(self, config: BackboneConfig) -> None:
        sizes = list_block_sizes(config)
        blocks = [_build_block(size, config) for size in sizes]
        super().__init__(config, blocks, sizes[-1].out_channels, config.person_count)
        self.init_classifier()


def _build_block(size: BlockSize, config: BackboneConfig) -> GraphTemporalBlock:
    is_pyskl = config.architecture.variant == "pyskl"
    reduced_channels = 8 if size.is_first or (is_pyskl and size.in_channels <= 16) else size.in_channels // 8
    graph = ChannelGraph(size.in_channels, size.out_channels, reduced_channels, config.graph.make_partitions())
    temporal_class = RectifiedTemporal if is_pyskl else MultiScaleTemporal
    return GraphTemporalBlock(graph, temporal_class(size.out_channels, size.out_channels, 5, (1, 2), size.stride), size)


class RectifiedTemporal(MultiScaleTemporal):
    """pyskl's temporal module, which applies a ReLU before the block adds its skip connection."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).relu_()


class ChannelGraph(nn.Module):
    """Refines a shared graph into one for each channel of each clip. The three partitions are computed together."""

    def __init__(self, in_channels: int, out_channels: int, reduced_channels: int, partitions: Tensor) -> None:
        super().__init__()
        self.shared = nn.Parameter(partitions)
        self.alpha = nn.Parameter(torch.zeros(1))
        self.embed = Conv(in_channels, 6 * reduced_channels, norm=False)
        self.refine = nn.Conv2d(3 * reduced_channels, 3 * out_channels, 1, groups=3)
        self.values = Conv(in_channels, 3 * out_channels, norm=False)
        self.norm = Norm(out_channels)
        for conv, fan_out in (
            (self.embed.conv, reduced_channels),
            (self.refine, out_channels),
            (self.values.conv, out_channels),
        ):
            nn.init.normal_(conv.weight, std=math.sqrt(2 / fan_out))
            nn.init.zeros_(conv.get_parameter("bias"))
        nn.init.constant_(self.norm.weight, 1e-6)

    def forward(self, x: Tensor) -> Tensor:
        weights = self.values.conv.weight.view(3, -1, x.shape[-1]).transpose(0, 1).flatten(0, 1).to(x.dtype)
        biases = self.values.conv.get_parameter("bias").view(3, -1).T.reshape(-1, 1).to(x.dtype)
        return self.norm(ChannelwiseMixing.apply(x, weights, biases, self._compute_graphs(x)))

    def _compute_graphs(self, x: Tensor) -> Tensor:
        """Return [clip, channel, (partition, source), destination]."""
        batch_size, _, joint_count, _ = x.shape
        destinations, sources = (
            self.embed(x.mean(1, keepdim=True)).view(batch_size, joint_count, 2, 3, -1).permute(2, 0, 3, 4, 1)
        )
        relations = (destinations.contiguous()[..., None, :] - sources.contiguous()[..., None]).tanh().flatten(-2)
        # The refinement's bias and the shared graph are included as two more terms of the product.
        constants = torch.stack([torch.ones_like(self.shared), self.shared.mT], 1).flatten(-2).to(x.dtype)
        weights = self.alpha * torch.cat([self.refine.weight.flatten(1), self.refine.get_parameter("bias")[:, None]], 1)
        weights = F.pad(weights, (0, 1), value=1.0).unflatten(0, (3, -1)).to(x.dtype)
        graphs = weights @ torch.cat([relations, constants.expand(batch_size, -1, -1, -1)], 2)
        return graphs.transpose(1, 2).reshape(batch_size, -1, 3 * joint_count, joint_count)


class ChannelwiseMixing(torch.autograd.Function):
    """Expand x to (channel, partition), then mix each channel's joints by its own graph, summing over partitions.

    The intermediate layout is channels-first, so that each channel is one small product. Autograd would return the
    largest gradients transposed, and copying them back costs more than the products do.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, weights: Tensor, biases: Tensor, graphs: Tensor) -> Tensor:
        rows = x.transpose(1, 2).flatten(1, 2)
        values = torch.bmm(weights.expand(len(x), -1, -1), rows.mT).add_(biases).view(*graphs.shape[:3], -1)
        context.save_for_backward(rows, weights, values, graphs)
        return (values.mT @ graphs).permute(0, 2, 3, 1).contiguous()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        rows, weights, values, graphs = context.saved_tensors
        batch_size, frame_count, joint_count, _ = gradients[0].shape
        grad_output = gradients[0].permute(0, 3, 1, 2).contiguous()
        grad_values = (graphs @ grad_output.mT).view(batch_size, len(weights), -1)
        grad_x = (
            torch.bmm(grad_values.mT, weights.expand(batch_size, -1, -1))
            .view(batch_size, joint_count, frame_count, -1)
            .transpose(1, 2)
        )
        needs_weight_grad = context.needs_input_grad[1]
        grad_weights = (grad_values @ rows).sum(0) if needs_weight_grad else None
        grad_biases = grad_values.sum(2).sum(0)[:, None] if needs_weight_grad else None
        return grad_x.contiguous(), grad_weights, grad_biases, values @ grad_output


def inspect_keys(state: StateDict) -> CheckpointInfo | None:
    """Recognize the checkpoints of the authors, pyskl and MMAction2."""
    for layer, first_index, graph_key in (("l{}", 1, "PA"), ("backbone.net.{}", 0, "A")):
        prefix = f"{layer.format(first_index)}.gcn1"
        if (weight := state.get(f"{prefix}.convs.0.conv3.weight")) is not None:
            architecture = Architecture(block_widths=list_block_widths(state, f"{layer}.gcn1.bn.weight", first_index))
            return describe_weights(state, state[f"{prefix}.{graph_key}"].shape[-1], weight.shape[1], architecture)
    return None


def _group_embeddings(joined: Tensor) -> Tensor:
    """Reorder the concatenated `conv1` and `conv2` of the partitions from (partition, end) to (end, partition)."""
    return joined.unflatten(0, (3, 2, -1)).transpose(0, 1)


def _map_block(pattern: str, name: str, transform_embeddings: Callable[[Tensor], Tensor]) -> list[KeyRule]:
    return [
        *map_skip_connections(pattern, name),
        KeyRule(rf"{pattern}\.gcn1\.alpha", f"{name}.graph.alpha"),
        KeyRule(rf"{pattern}\.gcn1\.convs\.\d\.conv[12]\.", f"{name}.graph.embed.conv.", transform_embeddings),
        KeyRule(rf"{pattern}\.gcn1\.convs\.\d\.conv3\.", f"{name}.graph.values.conv."),
        KeyRule(rf"{pattern}\.gcn1\.convs\.\d\.conv4\.", f"{name}.graph.refine."),
        KeyRule(rf"{pattern}\.gcn1\.bn\.", f"{name}.graph.norm."),
        *map_multi_scale(rf"{pattern}\.tcn1", f"{name}.temporal"),
    ]


PYSKL_LAYER = r"backbone\.net\.(\d+)"
KEY_MAP = [
    *COMMON_RULES,
    KeyRule(r"ren_(?:low|mid|high|fin)\.|backbone\.A$", None),
    KeyRule(rf"{LAYER}\.gcn1\.PA", f"{BLOCK}.graph.shared"),
    *_map_block(LAYER, BLOCK, _group_embeddings),
    # pyskl applies the transposed graph: tanh(p[source] - q[destination]) is tanh(-q[destination] - -p[source]).
    KeyRule(rf"{PYSKL_LAYER}\.gcn1\.A$", "blocks.{1}.graph.shared", lambda graph: graph.mT),
    *_map_block(PYSKL_LAYER, "blocks.{1}", lambda joined: -_group_embeddings(joined).flip(0)),
]

SPEC = NetworkSpec(
    build=CTRGCN,
    paper_preset=TrainingPreset("sgd", 0.1, 4e-4, 65, milestones=(35 / 65, 55 / 65), warmup_fraction=5 / 65),
    key_map=KEY_MAP,
    inspect_keys=inspect_keys,
)
