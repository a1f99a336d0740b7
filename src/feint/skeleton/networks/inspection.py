"""What the keys and tensor shapes of a third-party checkpoint determine about its network."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count, takewhile

from torch import Tensor

from feint.skeleton.networks.architecture import Architecture

StateDict = Mapping[str, Tensor]
PYSKL_CLASSIFIER_KEYS = {"pyskl": "cls_head.fc_cls.weight", "mmaction2": "cls_head.fc.weight"}


@dataclass(frozen=True, kw_only=True)
class CheckpointInfo:
    """The result of `inspect_checkpoint`. A count is None where the weights do not determine it.

    The checkpoints of one ensemble must have equal infos.

    Attributes:
        sources: The code bases that write such keys and shapes, the default first: "robustbenchhar", "official",
            "pyskl" or "mmaction2".
        class_count: The number of logits.
        joint_count: The number of joints.
        channel_count: The number of input channels, including a confidence.
        person_count: The number of persons. None if the weights fit any number.
        frame_count: The number of frames. None if the weights fit any number.
        width: The multiplier on the number of channels, where `architecture` does not give them.
        architecture: The depth, widths and other structure. `NetworkConfig.from_checkpoint` sets its `variant`.
    """

    sources: tuple[str, ...] = ("robustbenchhar",)
    class_count: int | None = None
    joint_count: int | None = None
    channel_count: int | None = None
    person_count: int | None = None
    frame_count: int | None = None
    width: float = 1.0
    architecture: Architecture = field(default_factory=Architecture)


def list_block_widths(state: StateDict, key_template: str, first_index: int = 0) -> tuple[int, ...]:
    """Return the length of the tensor `key_template.format(index)` for each consecutive block index in `state`."""
    keys = takewhile(state.__contains__, map(key_template.format, count(first_index)))
    return tuple(len(state[key]) for key in keys)


def describe_weights(
    state: StateDict, joint_count: int, channel_count: int, architecture: Architecture, has_person_norm: bool = True
) -> CheckpointInfo:
    """Complete the description of a graph network with what its classifier and its input norm `data_bn` give.

    Args:
        state: The checkpoint, keyed as by the network's authors or, under `backbone.`, as by pyskl or MMAction2.
        joint_count: The number of joints.
        channel_count: The number of input channels.
        architecture: The structure that the other keys give.
        has_person_norm: Whether the network always has input statistics for each person. If false, the size of
            `data_bn` determines `architecture.norm_person_count`.

    Raises:
        KeyError: If the classifier or the input norm is missing.
    """
    sources: tuple[str, ...]
    if (norm_key := "backbone.data_bn.weight") in state:
        sources = ("mmaction2",) if PYSKL_CLASSIFIER_KEYS["mmaction2"] in state else ("pyskl",)
        classifier_key = PYSKL_CLASSIFIER_KEYS[sources[0]]
    else:
        # RobustBenchHAR has the authors' keys, and only data sets of 25 joints in 3-D.
        sources = ("robustbenchhar", "official") if (joint_count, channel_count) == (25, 3) else ("official",)
        norm_key, classifier_key = "data_bn.weight", "fcn.weight" if "fcn.weight" in state else "fc.weight"
    person_count = max(len(state[norm_key]) // (joint_count * channel_count), 1)
    return CheckpointInfo(
        sources=sources,
        class_count=len(state[classifier_key]),
        joint_count=joint_count,
        channel_count=channel_count,
        person_count=person_count if has_person_norm or person_count > 1 else None,
        architecture=architecture if has_person_norm else architecture.replace(norm_person_count=person_count),
    )
