"""Clips from arrays, for the readers of array formats."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from feint.core.reader import match_file_names
from feint.skeleton.layout import LAYOUTS, Layout
from feint.skeleton.readers.array_layout import MIN_PIXEL_EXTENT, infer_channels
from feint.skeleton.readers.arrays import ArrayFile, list_array_keys
from feint.skeleton.readers.base import Clip, DataOptions

MAX_INSPECTED_CLIP_COUNT = 256
IMAGE_LAYOUTS = ("coco17", "coco18", "body25")  # the output of 2-D pose estimators


def iterate_clips(
    motions: Iterable[np.ndarray],
    labels: list[int],
    is_test: bool,
    source: ArrayFile,
    names: Sequence[str] | None = None,
) -> Iterator[Clip]:
    """Yield one clip for each (frames, persons, joints, channels) motion, by default named by its index in `source`."""
    for index, (motion, label) in enumerate(zip(motions, labels, strict=True)):
        name = source.make_row_name(index) if names is None else names[index]
        yield Clip(f"Clip {index} of {source}", label, is_test, motion, source_name=name)


def sample_points(motions: Iterable[np.ndarray]) -> np.ndarray:
    """Return the finite, nonzero joints of the first clips, as (points, channels), thinned to bound the memory."""
    samples = []
    for motion in islice(motions, MAX_INSPECTED_CLIP_COUNT):
        points = motion.reshape(-1, motion.shape[-1]).astype(float)
        points = points[np.isfinite(points).all(-1) & points.any(-1)]
        samples.append(points[:: 1 + len(points) // 10_000])
    return np.concatenate(samples) if samples else np.empty((0, 3))


def choose_channels(
    points: np.ndarray, channel_count: int, layout: Layout | None, options: DataOptions, source: object
) -> str:
    """Return the meaning of the channels, as `infer_channels` does.

    Where the values allow both depth and a confidence, the model decides, or else the layout: a third channel is a
    confidence only for the joints of a 2-D pose estimator.
    """
    default = options.model_inputs.channels
    if default not in ("xyz", "xyc"):
        is_image_layout = layout is not None and any(layout.parents == LAYOUTS[name].parents for name in IMAGE_LAYOUTS)
        default = "xyc" if is_image_layout and points[:, 2:].any() else "xyz"
    return infer_channels(options.channels, channel_count, [points], source, default)


def is_in_pixels(points: np.ndarray, channels: str) -> bool:
    """Return whether these are 2-D coordinates that are too large to be normalized."""
    return "z" not in channels and bool(np.abs(points[:, :2]).max(initial=0) > MIN_PIXEL_EXTENT)


def to_frames_first(clip: np.ndarray) -> np.ndarray:
    """Transpose (channels, frames, joints, persons) to (frames, persons, joints, channels)."""
    return clip.transpose(1, 3, 2, 0)


def make_npz_selector(is_match: Callable[[Path, list[str]], bool]) -> Callable[[Path, list[Path]], list[Path]]:
    """Make a selector of the `.npz` files for which `is_match(file, array_keys)` is true."""
    return lambda root, files: [
        file for file in match_file_names(r".*\.npz", files) if is_match(file, list_array_keys(file))
    ]


def is_ctrgcn_file(file: Path, keys: list[str]) -> bool:
    """Return whether an `.npz` file with these array keys has CTR-GCN's layout."""
    return "x_test" in keys and not {"parents", "layout"} & set(keys) and ArrayFile(file, "x_test").shape[2:] == (150,)
