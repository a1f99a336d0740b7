"""The options and the output types of skeleton readers."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeVar

import joblib
import numpy as np
from pydantic import Field, FilePath, PositiveInt, field_validator

from feint import limits
from feint.config import Config
from feint.errors import make_unknown_name_error
from feint.names import normalize_name
from feint.progress import track_progress
from feint.skeleton.layout import LAYOUTS, Layout, name_channels
from feint.storage.hashing import hash_json

T = TypeVar("T")
R = TypeVar("R")
MIN_PARALLEL_FILE_COUNT = 2000  # below this, worker startup costs more than it saves
LEGACY_PROTOCOL = "every-fifth"  # the automatic split of versions up to 0.3.1, whose models do not record it
AUTOMATIC_PROTOCOLS = ("by-name", LEGACY_PROTOCOL)
DIRECTORY_PROTOCOL = "directories"


class ModelInputs(Config):
    """What a model's domain says about its inputs. Readers apply it only where the files leave a choice."""

    layout: str | None = None
    channels: str | None = None
    image_unit: str | None = None

    @classmethod
    def from_domain(cls, domain: Mapping[str, Any]) -> Self:
        """Describe a serialized `SkeletonDomain`."""
        parents = tuple(domain["layout"]["parents"])
        return cls(
            layout=next((name for name, layout in LAYOUTS.items() if layout.parents == parents), None),
            channels=name_channels(domain.get("coordinate_count", 3), domain.get("auxiliary_count", 0)),
            image_unit=domain.get("image_unit"),
        )


class DataOptions(Config):
    """The options of skeleton formats. Each format accepts a subset."""

    display_name = "data"

    frames: int = Field(default=60, ge=1, le=limits.MAX_FRAMES)
    """The number of frames that each clip is resampled to. With `preparation=none`, the number that it is padded
    to, which is the longest clip's unless this option is set."""
    preparation: Literal["clip", "frame", "paper", "none"] = "clip"
    """How clips are centered: on the first frame (`clip`), on each frame (`frame`), or on each frame with looping and
    rotation to a canonical orientation (`paper`). `none` leaves clips as recorded, and zero-pads them at the end."""
    protocol: str | None = None
    """The data set's standard split or class list, such as `xsub60`."""
    axes: str | None = None
    """The axis order of arrays, such as `NTVC`: N clips, T frames, V joints, C channels and, optionally, M persons.
    If unset, it is inferred where the shapes determine it."""
    channels: Literal["xy", "xyc", "xyz", "xyzc"] | None = None
    """The values of each joint, where `c` is a confidence or a visibility, which is never perturbed. If unset, they
    are inferred where the values determine them."""
    persons: int | None = Field(default=None, ge=1, le=limits.MAX_BODIES)
    """The number of persons in each clip of a pose estimator's output. If unset, as many as occur, up to 2."""
    ignore: FilePath | None = None
    """The path of NTU's list of samples with missing skeletons, which are skipped."""
    joint_names: tuple[str, ...] = ()
    """The joint order, for formats that name their joints. If empty, the first file's order."""
    layout: str | None = None
    """The name of the joint layout, such as `coco17`, for formats whose files do not define one."""
    image_size: tuple[PositiveInt, PositiveInt] | None = None
    """The (width, height) of the video in pixels, such as `1920x1080`. Pixel coordinates from files that state another
    size are rescaled to it."""
    automatic_protocol: str | None = None
    """The rule that split a model's training data. It applies only if the files define no split."""
    checkpoint_protocol: str | None = None
    """The protocol that an imported model records. It is the default if the files offer it. Users cannot set it."""
    model_inputs: ModelInputs = ModelInputs()
    """The layout, channels and unit of the model that the data are loaded for. Users cannot set it."""

    @field_validator("protocol", mode="before")
    @classmethod
    def _normalize_protocol(cls, protocol: Any) -> Any:
        """The command line and TOML parse `protocol=65` as an integer."""
        is_name = isinstance(protocol, str | int | np.integer) and not isinstance(protocol, bool)
        return str(protocol).strip().lower() if is_name else protocol

    @field_validator("image_size", mode="before")
    @classmethod
    def _parse_image_size(cls, size: Any) -> Any:
        return re.split("[x,]", size.lower()) if isinstance(size, str) else size

    @property
    def padded_frame_count(self) -> int | None:
        """The length that raw clips are padded to; None for the longest clip's."""
        return self.frames if "frames" in self.model_fields_set else None

    @field_validator("axes")
    @classmethod
    def _normalize_axes(cls, axes: str | None) -> str | None:
        if axes is not None and "".join(sorted(axes.upper().removeprefix("N"))) not in ("CTV", "CMTV"):
            raise ValueError(f"expected an optional N, then T, V, C and an optional M in any order, got '{axes}'")
        return axes and axes.upper()

    def choose_protocol(self, protocols: Sequence[str]) -> str:
        """Return the `protocol` option, by default `protocols[0]`; raise `FeintError` if it is not in `protocols`."""
        if self.protocol is not None and self.protocol not in protocols:
            raise make_unknown_name_error("protocol", self.protocol, protocols)
        recorded = self.checkpoint_protocol or ""
        # pyskl's files name NTU's protocols without the class count.
        defaults = (recorded, re.sub(r"(?<=[a-z])(60|120)$", "", recorded), protocols[0])
        return self.protocol or next(name for name in defaults if name in protocols)

    def choose_automatic_protocol(self) -> str:
        """Return the rule that splits files that define no split."""
        if self.protocol is None and self.automatic_protocol is not None:
            return self.automatic_protocol
        return self.choose_protocol(AUTOMATIC_PROTOCOLS)

    def inherit_protocol(self, protocol: str | None) -> Self:
        """Return the options under which to read data for a model that was trained under `protocol`."""
        if protocol in AUTOMATIC_PROTOCOLS:
            return self.replace(protocol=None, automatic_protocol=protocol)
        return self.replace(protocol=None if protocol == DIRECTORY_PROTOCOL else protocol, automatic_protocol=None)


@dataclass(frozen=True)
class Clip:
    """One recording, before preparation.

    Attributes:
        name: Identifies the clip in error messages, such as its file's path.
        label: The class index, from 0.
        is_test: Whether the clip is in the test split. The validation split is taken from the other clips.
        motion: Joint positions of shape (frames, persons, joints, channels), or None to skip the clip. A joint is
            missing if its coordinates are all 0, or if a channel is not finite.
        reason: Why the clip is skipped, or what the reader repaired. `feint data info` counts clips by reason.
        image_size: The (width, height) of this clip's video in pixels, if the file states it.
        source_name: The clip's entry in `Split.names`. By default `name`, with its path relative to the data path.
    """

    name: str
    label: int
    is_test: bool
    motion: np.ndarray | None
    reason: str = ""
    image_size: tuple[int, int] | None = None
    source_name: str | None = None


@dataclass(frozen=True)
class RawDataset:
    """The output of a skeleton reader: clips before preparation, and their metadata.

    Attributes:
        layout: The joint tree.
        class_names: The name of each class index. None names the classes by their indices.
        clips: Iterated once, so a generator avoids loading the data set into memory.
        person_count: The maximum number of persons in a clip. Clips with fewer are zero-padded.
        metres_per_unit: The length of one coordinate unit in meters, or None if it is unknown.
        frame_count: Set only if the clips are already prepared and have this length. Preparation is then skipped.
        preparation: The preparation that such clips have, if known.
        removed_pose: A (3, joints) mean pose that was subtracted from the clips.
        notes: Messages for the user.
        protocol: The protocol in effect, for formats that have protocols.
        joint_names: The joints in array order, for formats that name them.
        coordinate_count: The number of coordinate channels, 2 or 3.
        auxiliary_count: The number of channels after the coordinates, such as confidence.
        image_unit: "pixel", or "fraction" of the image's width and height, for image coordinates, whose y axis points
            down. `metres_per_unit` is then ignored.
        image_size: The (width, height) in pixels of the clips that have no `image_size` of their own.
    """

    layout: Layout
    class_names: Sequence[str] | None
    clips: Iterable[Clip]
    person_count: int = 1
    metres_per_unit: float | None = 1.0
    frame_count: int | None = None
    preparation: Literal["clip", "frame", "paper", "none"] | None = None
    removed_pose: tuple[tuple[float, ...], ...] | None = None
    notes: Sequence[str] = ()
    protocol: str | None = None
    joint_names: Sequence[str] = ()
    coordinate_count: int = 3
    auxiliary_count: int = 0
    image_unit: Literal["pixel", "fraction"] | None = None
    image_size: tuple[int, int] | None = None


def read_clips(
    read_clip: Callable[[T], R], items: Sequence[T], min_parallel_count: int = MIN_PARALLEL_FILE_COUNT
) -> Iterator[R]:
    """Yield `read_clip(item)` for each item in order, with at most 1024 clips in memory.

    Args:
        read_clip: Parses one item. It must be picklable.
        items: Files, or any other picklable jobs.
        min_parallel_count: The item count from which worker processes are used, one for each CPU core.
    """
    worker_count = -1 if len(items) >= min_parallel_count else 1
    with joblib.Parallel(worker_count, return_as="generator") as pool, track_progress("Reading", len(items)) as update:
        for start in range(0, len(items), 1024):
            yield from pool(joblib.delayed(read_clip)(item) for item in items[start : start + 1024])
            update(start + 1024)


def is_test_name(name: str) -> bool:
    """Assign about a fifth of all names to the test split, each independently of the others."""
    return int(hash_json(normalize_name(name)), 16) % 5 == 0
