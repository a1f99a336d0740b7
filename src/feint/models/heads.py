"""Small heads on a fixed model's logits, which TASAR and BEAT share (TASAR, equations 3 and 4)."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from feint.config import Config
from feint.models.network import Network
from feint.runtime.rng import make_generator

MAX_HIDDEN_SIZE = 128


class HeadConfig(Config):
    """The architecture of a head: a residual two-layer perceptron.

    Heads are rows of a (heads, streams, weights) tensor, so that sampling or applying many is one operation.
    """

    classes: int
    """The number of input and output logits."""
    hidden: int
    """The number of hidden units."""
    form: Literal["paper", "release"] = "paper"
    """The position of the ReLUs: between the layers as in the paper, or around them as in the released code."""

    @classmethod
    def from_class_count(cls, class_count: int) -> "HeadConfig":
        """Return the default architecture for `class_count` classes."""
        return cls(classes=class_count, hidden=min(class_count, MAX_HIDDEN_SIZE))

    @property
    def sizes(self) -> list[int]:
        """The element counts of the first layer's weight and bias, then of the second's."""
        return [self.hidden * self.classes, self.hidden, self.classes * self.hidden, self.classes]

    def sample_initial_weights(self, head_count: int, stream_count: int, seed: int) -> Tensor:
        """Sample (heads, streams, weights) from PyTorch's default initialization of linear layers."""
        fan_in = torch.tensor([self.classes] * 2 + [self.hidden] * 2).repeat_interleave(torch.tensor(self.sizes))
        return (
            2 * torch.rand(head_count, stream_count, len(fan_in), generator=make_generator(seed, "heads")) - 1
        ) / fan_in.sqrt()

    def apply_heads(self, weights: Tensor, logits: Tensor) -> Tensor:
        """Apply the heads in `weights` to logits (N, streams, classes), giving (heads, streams, N, classes)."""
        first, first_bias, second, second_bias = weights.split(self.sizes, dim=-1)
        z = logits.transpose(0, 1) if self.form == "paper" else logits.transpose(0, 1).relu()
        hidden = z @ first.unflatten(-1, (self.hidden, -1)).mT + first_bias.unsqueeze(-2)
        hidden = hidden.relu() if self.form == "paper" else hidden
        residual = hidden @ second.unflatten(-1, (self.classes, -1)).mT + second_bias.unsqueeze(-2)
        return z + (residual if self.form == "paper" else residual.relu())


class HeadEnsemble(Network):
    """A network that predicts by the sum of its heads."""

    def __init__(self, network: Network, head_config: HeadConfig, weights: Tensor) -> None:
        super().__init__()
        self.network, self.head_config = network, head_config
        self.cpu_chunk_size, self.batch_repeat_count = network.cpu_chunk_size, network.batch_repeat_count
        self.weights = nn.Parameter(weights)

    def forward_streams(self, x: Tensor) -> Tensor:
        return self._apply_heads(self.network.forward_streams(x))

    def bind_mask(self, mask: Tensor) -> Callable[[Tensor], Tensor]:
        forward = self.network.bind_mask(mask)
        return lambda x: self._apply_heads(forward(x))

    def list_feature_layers(self) -> list[str]:
        return [f"network.{name}" for name in self.network.list_feature_layers()]

    def _apply_heads(self, logits: Tensor) -> Tensor:
        with torch.autocast(logits.device.type, enabled=False):
            return self.head_config.apply_heads(self.weights, logits).sum(0).transpose(0, 1)


def get_epoch_count(min_step_count: int, min_epoch_count: int, steps_per_epoch: int) -> int:
    """Return the smallest number of epochs that meets both minimums."""
    return max(min_epoch_count, math.ceil(min_step_count / steps_per_epoch))
