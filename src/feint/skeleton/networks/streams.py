"""The inputs that a stream derives from joint positions: bones, and the motion of joints or bones."""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import BeforeValidator
from torch import Tensor

from feint.errors import FeintError, make_unknown_name_error

STREAM_NAMES = ("joint", "bone", "joint-motion", "bone-motion")
MAX_STREAM_COUNT = 8


def split_streams(stream: str) -> list[str]:
    """Return the names in a `stream` option: "both", or names from `STREAM_NAMES` joined by "+"."""
    return ["joint", "bone"] if stream == "both" else stream.split("+")


def _normalize_streams(value: object) -> str:
    names = list(map(str, value)) if isinstance(value, list | tuple) else split_streams(str(value))
    if not 1 <= len(names) <= MAX_STREAM_COUNT:
        raise FeintError(f"Expected 1 to {MAX_STREAM_COUNT} streams, got {len(names)}.")
    for name in names:
        if name not in STREAM_NAMES:
            raise make_unknown_name_error("stream", name, STREAM_NAMES)
    return "both" if names == split_streams("both") else "+".join(names)


Stream = Annotated[str, BeforeValidator(_normalize_streams)]
"""A `stream` option. A list of names is accepted too."""


def compute_stream_input(
    x: Tensor, stream: str, bone_parents: Tensor, averaged_count: int, next_frames: Tensor | None = None
) -> Tensor:
    """Return the input of one stream, in the shape of `x`.

    A bone is a joint minus its parent. A motion is the next frame minus this one, and 0 in the last frame.

    Args:
        x: Joint positions, of shape (N, channels, frames, joints, persons).
        stream: One of `STREAM_NAMES`.
        bone_parents: The joint from which each joint's bone starts.
        averaged_count: The number of trailing channels, such as a confidence, in which the two ends are averaged
            instead of subtracted.
        next_frames: If `x` was sampled from a recording, the frame that follows each of its frames there. The
            recording's last frame follows itself.
    """
    if stream.endswith("motion"):
        if next_frames is None:
            x = F.pad(_combine_ends(x[:, :, 1:], x[:, :, :-1], averaged_count), (0, 0, 0, 0, 0, 1))
        else:
            motion = _combine_ends(next_frames, x, averaged_count)
            x = motion * (next_frames != x).any((1, 3, 4), keepdim=True) if averaged_count else motion
    return _combine_ends(x, x[:, :, :, bone_parents], averaged_count) if stream.startswith("bone") else x


def _combine_ends(end: Tensor, start: Tensor, averaged_count: int) -> Tensor:
    if not averaged_count:
        return end - start
    return torch.cat([(end - start)[:, :-averaged_count], (end + start)[:, -averaged_count:] / 2], 1)
