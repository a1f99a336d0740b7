"""The ways in which a third-party network can differ from the built-in network of the same name."""

from typing import Annotated, Literal

from pydantic import Field

from feint import limits
from feint.config import Config

DEFAULT_BLOCK_WIDTHS = (64, 64, 64, 64, 128, 128, 128, 256, 256, 256)
MAX_BLOCK_COUNT = 32
MAX_SCALE_COUNT = 32

BlockWidth = Annotated[int, Field(ge=8, le=max(DEFAULT_BLOCK_WIDTHS) * limits.MAX_WIDTH)]
ScaleCount = Annotated[int, Field(ge=1, le=MAX_SCALE_COUNT)]


class Architecture(Config):
    """The structure of an imported network. Each network reads the fields that apply to it."""

    display_name = "architecture"

    variant: Literal["official", "pyskl"] | None = None
    """The code base whose layers, bones and confidence handling apply. MMAction2's are those of `pyskl`."""
    block_widths: tuple[BlockWidth, ...] = Field(default=DEFAULT_BLOCK_WIDTHS, min_length=1, max_length=MAX_BLOCK_COUNT)
    """The output channels of each block of ST-GCN and its successors. Time is halved where they increase."""
    scale_counts: tuple[ScaleCount, ScaleCount] = (13, 6)
    """MS-G3D's number of graph scales, in its spatial and in its windowed pathways."""
    norm_person_count: int = Field(default=1, ge=1, le=limits.MAX_BODIES)
    """The number of persons with their own input statistics in ST-GCN and ST-GCN++; 1 if they share them."""
