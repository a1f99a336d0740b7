"""Deriving a faster module from an ordinary one: conv-BN fusion, channels-last layout and reduced precision."""

import copy
from collections import OrderedDict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.utils.flop_counter import FlopCounterMode

from feint.models.hooks import attach_forward_hooks
from feint.models.network import Network

WEIGHT_LAYER_TYPES = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Linear)
BATCH_NORM_TYPES = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def as_affine(norm: Any) -> tuple[Tensor, Tensor]:
    """Return the gain and shift that a batch norm applies in evaluation mode."""
    gain = (norm.running_var + norm.eps).rsqrt() * (1 if norm.weight is None else norm.weight)
    return gain, (0 if norm.bias is None else norm.bias) - norm.running_mean * gain


def fuse_batch_norm(layer: Any, norm: nn.Module) -> Tensor:
    """Make a built-in network's layer compute norm(layer(x)), and return the gain of each output channel.

    PyTorch's fusion returns no gain, and rounds the bias differently, which would change seeded results.
    """
    gain, shift = as_affine(norm)
    layer.weight = nn.Parameter(layer.weight * gain.view(-1, *[1] * (layer.weight.ndim - 1)), requires_grad=False)
    layer.bias = nn.Parameter(shift if layer.bias is None else layer.bias * gain + shift, requires_grad=False)
    return gain


@torch.no_grad()
def make_fused_copy(module: nn.Module, example: Tensor, dtype: torch.dtype) -> nn.Module:
    """Copy `module` to the device of `example` for inference under autocast to `dtype`."""
    fused = copy.deepcopy(module).to(example.device).eval().requires_grad_(False)
    if isinstance(fused, Network):
        for submodule in reversed(list(fused.modules())):
            getattr(submodule, "fuse_norms", lambda: None)()
    else:
        _fuse_traced_norms(fused, example)
    for submodule in fused.modules():
        # Feint's networks keep their last layer, the only Linear, in float32.
        if type(submodule) in WEIGHT_LAYER_TYPES and not (
            isinstance(fused, Network) and isinstance(submodule, nn.Linear)
        ):
            submodule.to(dtype)
        if isinstance(submodule, nn.Conv2d):
            submodule.weight.data = submodule.weight.contiguous(memory_format=torch.channels_last)
    for name, submodule in list(fused.named_modules())[1:]:
        if example.is_cpu and SpaceToDepthConv.can_replace(submodule):
            fused.set_submodule(name, SpaceToDepthConv(submodule))
    return fused


class SpaceToDepthConv(nn.Conv2d):
    """A first convolution of stride 2, as one of stride 1 over blocks of 2 x 2 pixels.

    The gradient for just three channels leaves most of a CPU's vector lanes idle; that for twelve does not.
    """

    def __init__(self, conv: Any) -> None:
        self.source_kernel_size, self.source_padding = conv.kernel_size[0], conv.padding[0]
        weight = F.pixel_unshuffle(F.pad(conv.weight, (0, self.source_kernel_size % 2) * 2), 2)
        super().__init__(weight.shape[1], len(weight), weight.shape[2], device="meta")
        self.weight = nn.Parameter(weight.contiguous(memory_format=torch.channels_last), requires_grad=False)
        self.bias = conv.bias

    @staticmethod
    def can_replace(submodule: nn.Module) -> bool:
        """Return whether a layer is a square, zero-padded convolution of three channels with stride 2."""
        return (
            type(submodule) is nn.Conv2d
            and (submodule.in_channels, submodule.stride, submodule.dilation, submodule.groups)
            == (3, (2, 2), (1, 1), 1)
            and submodule.padding_mode == "zeros"
            and len(set(submodule.kernel_size)) == len(set(submodule.padding)) == 1
        )

    def forward(self, x: Tensor) -> Tensor:
        output_sizes = [(length + 2 * self.source_padding - self.source_kernel_size) // 2 + 1 for length in x.shape[2:]]
        height, width = (2 * (count + self.kernel_size[0] - 1) - self.source_padding for count in output_sizes)
        padding = (self.source_padding, width - x.shape[3], self.source_padding, height - x.shape[2])
        return super().forward(F.pixel_unshuffle(F.pad(x.to(self.weight.dtype), padding), 2))


def count_multiply_adds(module: nn.Module, example: Tensor) -> int:
    """Count the multiply-adds of one forward pass, for each input of `example`."""
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        module(example)
    return counter.get_total_flops() // (2 * len(example))


def _fuse_traced_norms(module: nn.Module, example: Tensor) -> None:
    """Fuse each batch norm that reads a layer's output directly on `example`. The caller verifies the result."""
    calls: list[tuple[Any, tuple, Tensor]] = []
    candidates = [
        submodule
        for submodule in module.modules()
        if type(submodule) in WEIGHT_LAYER_TYPES or isinstance(submodule, BATCH_NORM_TYPES)
    ]
    with attach_forward_hooks(candidates, lambda *call: calls.append(call)):
        module(example)
    called = [submodule for submodule, _, _ in calls]
    producers = {id(output): submodule for submodule, _, output in calls if type(submodule) in WEIGHT_LAYER_TYPES}
    for name, norm in list(module.named_modules()):
        if not isinstance(norm, BATCH_NORM_TYPES) or norm.running_mean is None or called.count(norm) != 1:
            continue
        inputs = calls[called.index(norm)][1]
        layer = producers.get(id(inputs[0])) if inputs else None
        if layer is None or called.count(layer) != 1 or (isinstance(layer, nn.Linear) and inputs[0].ndim != 2):
            continue
        statistics: tuple[Any, Any, float] = norm.running_mean, norm.running_var, norm.eps
        layer.weight, layer.bias = fuse_conv_bn_weights(layer.weight, layer.bias, *statistics, norm.weight, norm.bias)
        # timm keeps a norm's dropout and activation inside it, as its children.
        module.set_submodule(name, nn.Sequential(OrderedDict(norm.named_children())))
