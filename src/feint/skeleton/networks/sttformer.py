"""STTFormer (Qiu, Hou, Ren and Zhang, 2022)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from feint.skeleton.networks.backbone import Backbone, BackboneConfig
from feint.skeleton.networks.keymaps import (
    COMMON_RULES,
    KeyRule,
    map_sequential,
)
from feint.skeleton.networks.layers import Conv, make_sinusoidal_encoding, make_skip_connection, scale_channels
from feint.skeleton.networks.preset import TrainingPreset
from feint.skeleton.networks.spec import NetworkSpec

TUPLE_LENGTH = 6
HEAD_COUNT = 3
NEGATIVE_SLOPE = 0.1


class STTFormer(Backbone):
    """Attention among the joints of each tuple of six frames. Clips are zero-padded to a multiple of six frames."""

    cpu_chunk_size = 4

    def __init__(self, config: BackboneConfig) -> None:
        base_channels = scale_channels(64, config.width, 8)
        widths = [base_channels * factor for factor in (1, 1, 1, 2, 2, 4, 4, 4, 4)]
        blocks = [Block(widths[index], widths[index + 1], TUPLE_LENGTH * config.joint_count) for index in range(8)]
        super().__init__(config, blocks, widths[-1], norm_person_count=None)
        self.stem = Conv(config.channel_count, base_channels)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")
        nn.init.xavier_normal_(self.classify.weight)
        nn.init.zeros_(self.classify.bias)

    def compute_pooled_features(self, x: Tensor) -> Tensor:
        tuple_count = math.ceil(x.shape[1] / TUPLE_LENGTH)
        tokens = F.pad(x, (0, 0, 0, 0, 0, tuple_count * TUPLE_LENGTH - x.shape[1]))
        tokens = tokens.reshape(len(x), tuple_count, -1, x.shape[-1])
        return super().compute_pooled_features(F.leaky_relu(self.stem(tokens), NEGATIVE_SLOPE))


class Block(nn.Module):
    """Self-attention within each tuple, a feed-forward layer, and a convolution across tuples."""

    position: Tensor

    def __init__(self, in_channels: int, out_channels: int, token_count: int) -> None:
        super().__init__()
        self.register_buffer("position", make_sinusoidal_encoding(torch.arange(token_count), in_channels))
        self.embed = Conv(in_channels, 2 * HEAD_COUNT * (out_channels // 4), norm=False)
        self.gain = nn.Parameter(torch.ones(HEAD_COUNT, 1, 1))
        self.shared = nn.Parameter(torch.full((HEAD_COUNT, token_count, token_count), 1 / token_count))
        self.along_tokens = Conv(HEAD_COUNT * in_channels, out_channels, (1, 5))
        self.feed_forward = Conv(out_channels, out_channels)
        self.temporal = Conv(out_channels, out_channels, 3)
        self.skip = make_skip_connection(in_channels, out_channels)
        self.temporal_skip = nn.Identity() if in_channels == out_channels else Conv(out_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        embedded = self.embed(x + self.position.to(x.dtype))
        queries, keys = embedded.unflatten(-1, (2, HEAD_COUNT, -1)).permute(3, 0, 4, 2, 1, 5).flatten(-2)
        attention = ((keys @ queries.mT) / queries.shape[-1]).tanh()  # [clip, head, destination, source]
        attention = torch.addcmul(self.shared.mT.contiguous().to(x.dtype), self.gain.to(x.dtype), attention)
        mixed = attention.flatten(1, 2) @ x.transpose(1, 2).flatten(2)
        mixed = mixed.view(len(x), HEAD_COUNT, x.shape[2], x.shape[1], -1).permute(0, 3, 2, 1, 4).flatten(3)
        skip = self.skip(x)
        y = F.leaky_relu_(self.along_tokens(mixed) + skip, NEGATIVE_SLOPE)
        y = F.leaky_relu_(self.feed_forward(y) + skip, NEGATIVE_SLOPE)
        return F.leaky_relu_(self.temporal(y) + self.temporal_skip(y), NEGATIVE_SLOPE)


KEY_MAP = [
    *COMMON_RULES,
    *map_sequential("input_map", "stem"),
    KeyRule(r"blocks\.(\d)\.alphas", "blocks.{1}.gain"),
    KeyRule(r"blocks\.(\d)\.att0s", "blocks.{1}.shared"),
    KeyRule(r"blocks\.(\d)\.pes\.pe", "blocks.{1}.position", lambda code: code[0, :, 0].T),
    KeyRule(r"blocks\.(\d)\.to_qkvs\.", "blocks.{1}.embed.conv."),
    *map_sequential(r"blocks\.(\d)\.out_nets", "blocks.{1}.along_tokens"),
    *map_sequential(r"blocks\.(\d)\.ff_net", "blocks.{1}.feed_forward"),
    *map_sequential(r"blocks\.(\d)\.out_nett", "blocks.{1}.temporal"),
    *map_sequential(r"blocks\.(\d)\.ress", "blocks.{1}.skip"),
    *map_sequential(r"blocks\.(\d)\.rest", "blocks.{1}.temporal_skip"),
]

SPEC = NetworkSpec(
    build=STTFormer,
    paper_preset=TrainingPreset("sgd", 0.1, 4e-4, 90, milestones=(60 / 90, 80 / 90), warmup_fraction=5 / 90),
    key_map=KEY_MAP,
)
