"""Rules that map the keys of a third-party checkpoint to a network's `state_dict` keys."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class KeyRule(NamedTuple):
    """One entry of a key map. The first rule that matches a checkpoint key applies.

    Tensors that map to the same name are concatenated along their first axis, in the order of their keys.

    Attributes:
        pattern: A regular expression for the start of a checkpoint key.
        name: The replacement for the match, or None to drop the tensor. `{n}` is the pattern's group n, `{n-}` is
            that number minus 1, and `*` is a wildcard.
        transform: Rearranges the concatenated tensor.
        is_kernel_major: Whether the tensor is a weight of shape (outputs, kernel * inputs), for a convolution's
            (outputs, inputs, kernel).
    """

    pattern: str
    name: str | None
    transform: Callable[[Tensor], Tensor] = lambda tensor: tensor
    is_kernel_major: bool = False


def move_partitions_to_inputs(weight: Tensor) -> Tensor:
    """Merge the weights of three summed convolutions into one that reads all three inputs."""
    return weight.unflatten(0, (3, -1)).transpose(0, 1)


def map_sequential(pattern: str, name: str) -> list[KeyRule]:
    """Return the rules for a `Conv` stored as `nn.Sequential(conv, norm)`."""
    return [KeyRule(rf"{pattern}\.0\.", f"{name}.conv."), KeyRule(rf"{pattern}\.1\.", f"{name}.norm.")]


def map_conv_bn(pattern: str, name: str) -> list[KeyRule]:
    """Return the rules for a `Conv` stored as submodules `conv` and `bn`."""
    return [KeyRule(rf"{pattern}\.conv\.", f"{name}.conv."), KeyRule(rf"{pattern}\.bn\.", f"{name}.norm.")]


def map_multi_scale(pattern: str, name: str) -> list[KeyRule]:
    """Return the rules for one `MultiScaleTemporal`."""
    branch = rf"{pattern}\.branches\.(\d)"
    return [
        *map_sequential(branch, f"{name}.entry"),
        *map_conv_bn(rf"{branch}\.3", name + ".dilated.{2}"),
        KeyRule(rf"{branch}\.4\.", f"{name}.pool_norm."),
    ]


COMMON_RULES = [
    KeyRule(r"(?:backbone\.)?data_bn(?:_v)?\.", "input.norm."),
    KeyRule(r"(?:fc|fcn|head|cls_head\.fc|cls_head\.fc_cls)\.", "classify."),
]
LAYER, BLOCK = r"l(\d+)", "blocks.{1-}"


def map_skip_connections(pattern: str, name: str) -> list[KeyRule]:
    """Return the rules for the two skip connections of a `GraphTemporalBlock`."""
    return [
        *map_sequential(rf"{pattern}\.gcn1?\.down", f"{name}.down"),
        *map_conv_bn(rf"{pattern}\.residual", f"{name}.skip"),
    ]
