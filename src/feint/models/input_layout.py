"""Input layouts: the order and grouping of the axes that a user's module takes."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations, product
from typing import Self

from torch import Tensor

from feint.core.domain import Domain
from feint.errors import FeintError

BATCH_AXIS, CHANNEL_AXIS, GRAY_AXIS = "N", "C", "G"
LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R BT.601, as Pillow converts to mode "L"
IMAGE_LAYOUTS = ("NCHW", "NHWC", "N(CHW)", "N(HWC)", "NGHW", "NHWG", "NHW", "N(HW)")


@dataclass(frozen=True)
class InputLayout:
    """A rearrangement of a domain's batches.

    Attributes:
        source_axes: The letter of each axis of a batch in Feint's order, such as "NCTVM".
        groups: For each axis of the module's input, the letters that are flattened into it, outermost first.
    """

    source_axes: str
    groups: tuple[str, ...]

    @classmethod
    def from_domain(cls, domain: Domain) -> Self:
        """Return Feint's own order."""
        return cls(BATCH_AXIS + domain.axis_letters, tuple(BATCH_AXIS + domain.axis_letters))

    @classmethod
    def from_text(cls, text: str, domain: Domain) -> Self:
        """Parse a layout such as "NTVC", "N,T,V*C" or "NT(VC)".

        Raises:
            FeintError: If a letter is unknown or repeated, or an axis that is longer than 1 is missing.
        """
        if not domain.axis_letters:
            raise FeintError(f"An input layout needs {type(domain).__name__}.axis_letters, which is not implemented.")
        compact = re.sub(r"\s", "", text.upper())
        compact = re.sub(r"^[(\[](.*,.*)[)\]]$", r"\1", compact)
        parts = compact.split(",") if "," in compact else re.findall(r"\([^()]*\)|\w(?:\*\w)*|.", compact)
        layout = cls(BATCH_AXIS + domain.axis_letters, tuple(re.sub(r"[()*]", "", part) for part in parts))
        letters = "".join(layout.groups)
        if domain.has_color_channels:
            letters = letters.replace(GRAY_AXIS, CHANNEL_AXIS)
        is_known = len(set(letters)) == len(letters) and set(letters) <= set(layout.source_axes)
        if not (is_known and all(layout.groups) and BATCH_AXIS in layout.groups):
            raise FeintError(
                f"Expected the input layout to name each of the axes {', '.join(layout.source_axes)} once, with * "
                f"between axes that are flattened into one, and N on its own; got '{text}'."
            )
        for letter, size in zip(domain.axis_letters, domain.shape, strict=True):
            if size > 1 and letter not in letters and not (letter == CHANNEL_AXIS and domain.has_color_channels):
                raise FeintError(
                    f"The input layout '{text}' has no axis {letter}, whose size in the data is {size}. Only an axis "
                    "of size 1 may be omitted."
                )
        return layout

    def __str__(self) -> str:
        separator = "," if any(len(group) > 1 for group in self.groups) else ""
        return separator.join("*".join(group) for group in self.groups)

    @property
    def is_grayscale(self) -> bool:
        """Whether the color channels are reduced to their luma."""
        return CHANNEL_AXIS in self.source_axes and CHANNEL_AXIS not in "".join(self.groups)

    def to_grayscale(self) -> Self:
        """Return this layout with one gray channel in place of the color channels."""
        return type(self)(self.source_axes, tuple(group.replace(CHANNEL_AXIS, GRAY_AXIS) for group in self.groups))

    def get_shape(self, batch_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape that `rearrange_inputs` gives a batch of `batch_shape`."""
        sizes = dict(zip(self.source_axes, batch_shape, strict=True)) | {GRAY_AXIS: 1}
        return tuple(math.prod(sizes[letter] for letter in group) for group in self.groups)

    def rearrange_inputs(self, x: Tensor) -> Tensor:
        """Convert a batch in Feint's order to a contiguous one in this layout, differentiably."""
        shape, letters = self.get_shape(x.shape), "".join(self.groups)
        if self.is_grayscale:
            x = (x.movedim(1, -1) * x.new_tensor(LUMA_WEIGHTS)).sum(-1).unsqueeze(1)
        order = sorted(range(x.ndim), key=lambda axis: letters.find(self.source_axes[axis]))
        return x.permute(order).reshape(shape).contiguous()


def list_layouts(domain: Domain) -> list[InputLayout]:
    """List the layouts among which one is inferred, the simplest first."""
    if domain.has_color_channels and domain.axis_letters == "CHW":  # no model takes transposed images
        return [InputLayout.from_text(text, domain) for text in IMAGE_LAYOUTS]
    long_axes = [letter for letter, size in zip(domain.axis_letters, domain.shape, strict=False) if size > 1]
    candidates = [
        (BATCH_AXIS, *groups)
        for letters in dict.fromkeys(["".join(long_axes), domain.axis_letters])
        for order in permutations(letters)
        for groups in _list_groupings(order)
        if all(len(group) == 1 or set(group) <= set(long_axes) for group in groups)
    ]
    # Recurrent layers take (T, N, features) unless they have batch_first.
    candidates += [("T", BATCH_AXIS, groups[2]) for groups in candidates if len(groups) == 3 and groups[1] == "T"]
    candidates.sort(key=lambda groups: (len("".join(groups)), -len(groups)))
    return [InputLayout(BATCH_AXIS + domain.axis_letters, groups) for groups in candidates]


def _list_groupings(letters: tuple[str, ...]) -> Iterator[list[str]]:
    for separators in product((",", ""), repeat=len(letters) - 1) if letters else ():
        yield "".join(map("".join, zip(letters, (*separators, ""), strict=True))).split(",")
