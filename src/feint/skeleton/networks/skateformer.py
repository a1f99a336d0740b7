"""SkateFormer (Do and Kim, ECCV 2024)."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from feint.skeleton.networks.backbone import Backbone, BackboneConfig, average_positions
from feint.skeleton.networks.graph import make_benchmark_graph
from feint.skeleton.networks.keymaps import (
    COMMON_RULES,
    KeyRule,
)
from feint.skeleton.networks.layers import Conv, make_sinusoidal_encoding, scale_channels
from feint.skeleton.networks.preset import DEFAULT_PRESET, TrainingPreset
from feint.skeleton.networks.spec import NetworkSpec

WINDOW_LENGTH = 8
LOCAL_COLUMN_COUNT = 4
HEAD_COUNT = 4
GROUP_COUNT = 8
FRAME_MULTIPLE = 8 * WINDOW_LENGTH  # time is halved three times


class SkateFormer(Backbone):
    """Windowed attention, with persons concatenated along the joint axis and zero padding to full windows."""

    cpu_chunk_size = 4
    order: Tensor
    time_encoding: Tensor

    def __init__(self, config: BackboneConfig) -> None:
        base_channels = scale_channels(96, config.width, 32)
        frame_count = math.ceil(config.frame_count / FRAME_MULTIPLE) * FRAME_MULTIPLE
        column_count = (
            math.ceil(len(config.graph.token_order) / LOCAL_COLUMN_COUNT) * LOCAL_COLUMN_COUNT * config.person_count
        )
        widths = [base_channels] * 3 + [2 * base_channels] * 6
        blocks = [
            Block(widths[i], widths[i + 1], column_count, i in (2, 4, 6), drop_probability=0.2 * i / 7)
            for i in range(8)
        ]
        super().__init__(config, blocks, 2 * base_channels, norm_person_count=None)
        self.stem = nn.Sequential(
            Conv(config.channel_count, 6, norm=False),
            nn.GELU(),
            Conv(6, 9, norm=False),
            nn.GELU(),
            Conv(9, base_channels, norm=False),
        )
        # With PyTorch's initialization the stem's biases dominate the coordinates, and short runs do not converge.
        for module in self.stem.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.normal_(module.weight, std=2 / math.sqrt(module.in_channels))
                nn.init.zeros_(module.get_parameter("bias"))
        self.column_code = _make_parameter(base_channels, column_count)
        self.register_buffer(
            "time_encoding",
            make_sinusoidal_encoding(2 * torch.arange(frame_count) / frame_count - 1, base_channels),
            persistent=False,
        )
        self.register_buffer("order", torch.tensor(config.graph.token_order), persistent=False)

    def compute_person_features(self, x: Tensor, present_count: int) -> Tensor:
        tokens = x[:, :, :, self.order].permute(0, 2, 4, 3, 1)
        padding = (0, 0, 0, -len(self.order) % LOCAL_COLUMN_COUNT, 0, 0, 0, len(self.time_encoding) - x.shape[2])
        y = self.stem(F.pad(tokens, padding).flatten(2, 3))
        y = y + (self.time_encoding[:, None] * self.column_code.T.contiguous()).to(y.dtype)
        return average_positions(self.blocks(y)).unsqueeze(1)

    def fuse_norms(self) -> None:
        """Do nothing: persons attend to each other, so the features of an absent one cannot be precomputed."""


class Block(nn.Module):
    """Graph, temporal and four attention branches on slices of the channels, followed by an MLP."""

    def __init__(
        self, in_channels: int, width: int, column_count: int, halves_time: bool, drop_probability: float
    ) -> None:
        super().__init__()
        self.drop_probability = drop_probability
        self.downsample = Conv(in_channels, width, 7, 2) if halves_time else nn.Identity()
        self.first_norm = nn.LayerNorm(width)
        self.expand = Conv(width, 2 * width, norm=False)
        self.graphs = _make_parameter(GROUP_COUNT, column_count, column_count)
        self.temporal = Conv(width // 4, width // 4, 7, groups=GROUP_COUNT, norm=False)
        self.attention = nn.ModuleList(
            WindowAttention(column_count, is_time_strided, are_columns_strided)
            for is_time_strided in (False, True)
            for are_columns_strided in (False, True)
        )
        self.project = Conv(width, width, norm=False)
        self.second_norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(Conv(width, 4 * width, norm=False), nn.GELU(), Conv(4 * width, width, norm=False))

    def forward(self, x: Tensor) -> Tensor:
        x = self.downsample(x)
        width = x.shape[-1]
        graph_input, temporal_input, *chunks = self.expand(self.first_norm(x)).split(
            [width // 4] * 2 + [3 * width // 8] * 4, -1
        )
        mixed = torch.einsum("gvu,btugc->btvgc", self.graphs.to(x.dtype), graph_input.unflatten(-1, (GROUP_COUNT, -1)))
        attended = [attention(chunk) for attention, chunk in zip(self.attention, chunks, strict=True)]
        x = x + self._drop_path(
            self.project(torch.cat([mixed.flatten(3), self.temporal(temporal_input), *attended], dim=-1))
        )
        return x + self._drop_path(self.mlp(self.second_norm(x)))

    def _drop_path(self, branch: Tensor) -> Tensor:
        """Apply stochastic depth."""
        return (
            branch * F.dropout(branch.new_ones(len(branch), 1, 1, 1), self.drop_probability)
            if self.training
            else branch
        )


class WindowAttention(nn.Module):
    """Attention within windows of 8 frames by some columns, each either adjacent or strided."""

    def __init__(self, column_count: int, is_time_strided: bool, are_columns_strided: bool) -> None:
        super().__init__()
        self.is_time_strided, self.are_columns_strided = is_time_strided, are_columns_strided
        self.column_count = column_count // LOCAL_COLUMN_COUNT if are_columns_strided else LOCAL_COLUMN_COUNT
        pairs = (self.column_count, self.column_count) if are_columns_strided else ()
        self.bias_table = _make_parameter(2 * WINDOW_LENGTH - 1, *pairs, HEAD_COUNT)
        self.dropout = nn.Dropout(0.5)

    def forward(self, x: Tensor) -> Tensor:
        batch_size, frame_count, column_count, _ = x.shape
        time_axes = (WINDOW_LENGTH, frame_count // WINDOW_LENGTH)[:: 1 if self.is_time_strided else -1]
        column_axes = (self.column_count, column_count // self.column_count)[:: 1 if self.are_columns_strided else -1]
        time_position, time_window = (1, 2) if self.is_time_strided else (2, 1)
        column_position, column_window = (3, 4) if self.are_columns_strided else (4, 3)
        order = (0, time_window, column_window, time_position, column_position, 5)

        windows = x.reshape(batch_size, *time_axes, *column_axes, -1).permute(order)
        tokens = windows.reshape(-1, WINDOW_LENGTH * self.column_count, 3, HEAD_COUNT, x.shape[-1] // (3 * HEAD_COUNT))
        queries, keys, values = tokens.permute(2, 0, 3, 1, 4)
        attended = self._compute_attention(queries * HEAD_COUNT**-0.5, keys, values)
        attended = attended.transpose(1, 2).reshape(*windows.shape[:5], -1)
        return attended.permute([order.index(axis) for axis in range(6)]).reshape(
            batch_size, frame_count, column_count, -1
        )

    def _compute_attention(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        bias, dropout = self._compute_position_bias().to(queries.dtype), self.dropout.p if self.training else 0.0
        # The CPU's fused kernel cannot train the bias, and in bfloat16 is 8 times slower on such small heads.
        if queries.is_cpu and (bias.requires_grad or queries.dtype == torch.bfloat16):
            return self.dropout((queries @ keys.mT).add_(bias).softmax(-1)) @ values
        return F.scaled_dot_product_attention(queries, keys, values, bias, dropout_p=dropout, scale=1.0)

    def _compute_position_bias(self) -> Tensor:
        token = torch.arange(WINDOW_LENGTH * self.column_count, device=self.bias_table.device)
        # Local windows index the table by the flat token, as the authors' code and checkpoints do.
        time = token // self.column_count if self.are_columns_strided else token % WINDOW_LENGTH
        column = token % self.column_count
        pair = (column[:, None], column) if self.are_columns_strided else ()
        return self.bias_table[time[:, None] - time + WINDOW_LENGTH - 1, *pair].permute(2, 0, 1).contiguous()[None]


def _make_parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.trunc_normal_(torch.empty(shape), std=0.02))


CHECKPOINT_TOKEN_ORDER = [6, 7, 21, 22, 10, 11, 23, 24, 12, 13, 14, 15, 16, 17, 18, 19, 4, 8, 5, 9, 1, 2, 0, 3]
BLOCK_KEYS = {
    r"downsample\.reduction\.": "downsample.conv.",
    r"downsample\.bn\.": "downsample.norm.",
    r"transformer\.norm_1\.": "first_norm.",
    r"transformer\.mapping\.": "expand.conv.",
    r"transformer\.gconv": "graphs",
    r"transformer\.tconv\.": "temporal.conv.",
    r"transformer\.attention\.(\d)\.relative_position_bias_table": "attention.{1}.bias_table",
    r"transformer\.proj\.": "project.conv.",
    r"transformer\.norm_2\.": "second_norm.",
    r"transformer\.mlp\.fc1\.": "mlp.0.conv.",
    r"transformer\.mlp\.fc2\.": "mlp.2.conv.",
}
KEY_MAP = [
    *COMMON_RULES,
    KeyRule(r"joint_person_embedding", "column_code"),
    KeyRule(r"stem\.(\d)\.", "stem.{1}.conv."),
    KeyRule(r".*\.relative_position_index$", None),
    *(
        KeyRule(rf"stages\.{block // 2}\.blocks\.{block % 2}\.{pattern}", f"blocks.{block}.{name}")
        for block in range(8)
        for pattern, name in BLOCK_KEYS.items()
    ),
]

SPEC = NetworkSpec(
    build=SkateFormer,
    default_preset=replace(DEFAULT_PRESET, learning_rate=1e-3),
    paper_preset=TrainingPreset("adamw", 1e-3, 0.1, 500, 128, warmup_fraction=25 / 500, label_smoothing=0.1),
    key_map=KEY_MAP,
    make_checkpoint_graph=lambda layout: replace(make_benchmark_graph(layout), token_order=CHECKPOINT_TOKEN_ORDER),
)
