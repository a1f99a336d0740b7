"""A user's own arrays in an `.npz` file."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from feint import limits
from feint.errors import FeintError, wrap_read_errors
from feint.skeleton.layout import Layout, choose_layout, get_layout
from feint.skeleton.readers.array_clips import (
    choose_channels,
    is_ctrgcn_file,
    is_in_pixels,
    iterate_clips,
    make_npz_selector,
    sample_points,
)
from feint.skeleton.readers.array_layout import count_channels, infer_axes, to_motion
from feint.skeleton.readers.arrays import ArrayFile, list_array_keys, to_integers
from feint.skeleton.readers.base import DataOptions, RawDataset
from feint.skeleton.readers.factory import make_skeleton_reader
from feint.skeleton.readers.parsing import get_single_file

DEFAULT_AXES = "NCTVM"


def read_npz(root: Path, files: list[Path], options: DataOptions) -> RawDataset:
    """Read the clips in `x_train` and `x_test`, unchanged. Either split may be absent."""
    path = get_single_file(files)
    arrays = {key: ArrayFile(path, key) for key in list_array_keys(path)}
    splits = [split for split in ("train", "test") if f"x_{split}" in arrays]
    splits = [split for split in splits if any(arrays[f"x_{split}"].shape[:1])]
    if not splits:
        raise FeintError(f"{path} contains no clips: expected some in 'x_train' or 'x_test'.")
    stated = {key: arrays[key].read_strings(1)[0] for key in ("axes", "channels", "layout") if key in arrays}
    try:
        options = options.replace(**{key: value for key, value in stated.items() if getattr(options, key) is None})
        tree = Layout(parents=tuple(_read_integers(arrays["parents"]))) if "parents" in arrays else None
        named_layout = None if options.layout is None else get_layout(options.layout)
    except FeintError as error:
        raise FeintError(f"{path}: {error}") from None
    if tree and named_layout and tree.edges != named_layout.edges:
        raise FeintError(f"{path} has 'parents' that differ from those of the layout '{options.layout}'.")
    tree = named_layout or tree

    shapes = [arrays[f"x_{split}"].shape for split in splits]
    source = f"{' and '.join(repr(f'x_{split}') for split in splits)} in {path}"
    axes, joint_count, channel_count = infer_axes(
        options.axes,
        shapes,
        source,
        has_clip_axis=True,
        joint_count=tree.joint_count if tree else None,
        default=DEFAULT_AXES,
    )
    tree = tree or choose_layout(None, joint_count, path, options.model_inputs.layout)
    frame_counts = {shape[axes.index("T")] for shape in shapes}
    has_lengths = all(f"lengths_{split}" in arrays for split in splits)
    if len(frame_counts) > 1 and not (has_lengths or options.preparation == "none"):
        raise FeintError(
            f"{source} have {' and '.join(map(str, frame_counts))} frames; expected one count, or preparation=none."
        )
    limits.check_limit(limits.MAX_FRAMES, frame_count := max(frame_counts), "frames", path)
    labels = {
        split: _read_integers(ArrayFile(path, f"y_{split}"), shape[0])
        for split, shape in zip(splits, shapes, strict=True)
    }
    lengths = {
        split: _read_lengths(arrays.get(f"lengths_{split}"), shape[0], shape[axes.index("T")])
        for split, shape in zip(splits, shapes, strict=True)
    }
    is_raw = min(map(min, lengths.values())) < frame_count  # prepared clips have no padding

    def iterate_motions(split: str) -> Iterator[np.ndarray]:
        for row, length in zip(arrays[f"x_{split}"].iterate_rows(), lengths[split], strict=True):
            motion = to_motion(row, axes, channel_count)[:length]
            yield np.pad(motion, [(0, frame_count - length), (0, 0), (0, 0), (0, 0)])

    clips = []
    for split in splits:
        x, names = arrays[f"x_{split}"], arrays.get(f"names_{split}")
        source_names = names.read_strings(x.shape[0]) if names else None
        clips.append(iterate_clips(iterate_motions(split), labels[split], split == "test", x, source_names))
    points = sample_points(iterate_motions(splits[0]))
    # Versions up to 0.3.1 read such files as 3-D clips, and their models expect the same again.
    if (
        options.channels is None
        and options.model_inputs.channels == "xyz"
        and "parents" in arrays
        and channel_count == 3
    ):
        options = options.replace(channels="xyz")
    channels = choose_channels(points, channel_count, tree, options, source)
    notes = [f"The axes are read as {axes}."] if axes != DEFAULT_AXES else []
    if "c" in channels:
        notes.append(f"The channels are read as {channels}. The last is a confidence, which is never perturbed.")
    if "x_clean" in arrays:
        notes.append("The clips in 'x_test' are adversarial. The clean ones are in 'x_clean', which is not read.")
    if "x_val" in arrays:
        notes.append("'x_val' is not read. Validation clips are held out of 'x_train'.")
    coordinate_count, auxiliary_count = count_channels(channels)
    dataset = RawDataset(
        tree,
        arrays["class_names"].read_strings() if "class_names" in arrays else None,
        chain(*clips),
        max(shape[axes.index("M")] for shape in shapes) if "M" in axes else 1,
        frame_count=frame_count,
        preparation="none" if is_raw else None,
        notes=notes,
        coordinate_count=coordinate_count,
        auxiliary_count=auxiliary_count,
        **_read_units(path, arrays, "pixel" if is_in_pixels(points, channels) else None),
    )
    return _apply_exported_domain(dataset, arrays["metadata"]) if {"x_clean", "metadata"} <= set(arrays) else dataset


def _apply_exported_domain(dataset: RawDataset, metadata: ArrayFile) -> RawDataset:
    """Restore what `feint export` records beyond the arrays, so that prepared clips are not taken for raw ones."""
    with wrap_read_errors(metadata, "the metadata of `feint export`"):
        domain = json.loads(metadata.read_strings(1)[0])["domain"]
        fields = {name: domain.get(name) for name in ("preparation", "removed_pose", "image_unit")}
        tree = Layout(**domain["layout"])
    return replace(dataset, layout=tree if tree.parents == dataset.layout.parents else dataset.layout, **fields)


def _read_integers(array: ArrayFile, count: int | None = None) -> list[int]:
    return to_integers(array.read_array(), count, array)


def _read_lengths(array: ArrayFile | None, clip_count: int, frame_count: int) -> list[int]:
    lengths = [frame_count] * clip_count if array is None else _read_integers(array, clip_count)
    if not 0 <= min(lengths) <= max(lengths) <= frame_count:
        raise FeintError(f"{array} has values from {min(lengths)} to {max(lengths)}; expected 0 to {frame_count}.")
    return lengths


def _read_units(path: Path, arrays: dict[str, ArrayFile], inferred_image_unit: str | None) -> dict[str, Any]:
    """Return the unit fields of `RawDataset`."""
    units: dict[str, Any] = {"metres_per_unit": None, "image_unit": inferred_image_unit}
    if "metres_per_unit" in arrays:
        with wrap_read_errors(arrays["metres_per_unit"], "a number"):
            units = {"metres_per_unit": float(arrays["metres_per_unit"].read_array().item())}
    if "image_unit" in arrays:
        units["image_unit"] = arrays["image_unit"].read_strings(1)[0]
        if units["image_unit"] not in ("pixel", "fraction"):
            raise FeintError(f"Expected 'image_unit' in {path} to be pixel or fraction, got '{units['image_unit']}'.")
    if "image_size" in arrays:
        units["image_size"] = tuple(_read_integers(arrays["image_size"], 2))
    return units


NPZ = make_skeleton_reader(
    make_npz_selector(lambda file, keys: bool({"x_train", "x_test"} & set(keys)) and not is_ctrgcn_file(file, keys)),
    read_npz,
    ("layout", "axes", "channels", "image_size"),
)
