"""The reader of image arrays. It is above both domains, since it must tell images from skeleton clips."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from feint import limits
from feint.core.reader import Reader, ReadRequest, match_file_names
from feint.errors import FeintError
from feint.skeleton.layout import LAYOUTS
from feint.skeleton.readers.arrays import ArrayFile, list_array_keys, to_integers
from feint.skeleton.readers.parsing import get_single_file
from feint.storage.class_directories import IS_TEST, FileRecord

if TYPE_CHECKING:
    from feint.core.dataset import Dataset

SKELETON_KEYS = {"parents", "layout", "axes", "lengths_train", "lengths_test"}
LABEL_WORDS = {"y", "label", "labels", "target", "targets"}
IMAGE_CHANNEL_COUNTS = (1, 3)
MAX_ARCHIVE_ARRAY_BYTES = 8 * 2**30


def select_image_arrays(path: Path, files: list[Path]) -> list[Path]:
    """Select the `.npy` and `.npz` files, at `path` or directly in it, that contain images."""
    candidates = match_file_names(r".*\.np[yz]", (file for file in files if path in (file, file.parent)))
    return [file for file in candidates if _list_image_arrays(file)]


def _list_arrays(path: Path) -> list[ArrayFile]:
    if path.suffix.lower() == ".npy":
        return [ArrayFile(path)]
    return [ArrayFile(path, key) for key in list_array_keys(path)]


def _list_image_arrays(path: Path) -> list[ArrayFile]:
    arrays = _list_arrays(path)
    if any(array.key in SKELETON_KEYS for array in arrays):
        return []
    image_arrays = []
    for array in arrays:
        with suppress(FeintError):  # such as pickled metadata; another reader reports the arrays that it needs
            image_arrays += [array] * _has_image_shape(array)
    # `feint export` writes the clean samples and the perturbations beside the adversarial samples.
    return [array for array in image_arrays if array.key in ("x_train", "x_test")] or image_arrays


def _get_sides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the height and the width, or nothing if no axis can be the channels."""
    if len(shape) == 3 or (len(shape) == 4 and shape[3] in IMAGE_CHANNEL_COUNTS):
        return shape[1:3]
    return shape[2:] if len(shape) == 4 and shape[1] in IMAGE_CHANNEL_COUNTS else ()


def _has_image_shape(array: ArrayFile) -> bool:
    """(N, 3, frames, joints) and (N, frames, joints, 3) are also clips, unless neither side can be a joint count."""
    sides, joint_counts = _get_sides(array.shape), {layout.joint_count for layout in LAYOUTS.values()}
    if min(sides, default=0) < 4 or not array.shape[0] or array.dtype.kind not in "iuf":
        return False
    if array.dtype == np.uint8:
        return True
    if len(array.shape) == 3:  # the last axis may be the flattened joints and channels
        joint_counts = {count * channel_count for count in joint_counts for channel_count in (2, 3, 4, 6)}
        return sides[0] == sides[1] and sides[0] not in joint_counts
    return sides[0] not in joint_counts if sides[0] == sides[1] else min(sides) > max(joint_counts)


def _list_words(array: ArrayFile) -> list[str]:
    name = array.key or array.path.stem
    return ["y"] if name == "arr_1" else re.split(r"[^a-z]+", name.lower())  # as in np.savez(path, images, labels)


def _get_split_word(array: ArrayFile) -> str | None:
    return next((word for word in _list_words(array) if word in IS_TEST), None)


def _find_sibling(images: ArrayFile, words: set[str]) -> ArrayFile | None:
    """Return the array of the same archive or directory that has one of `words` in its name, and the same split."""
    paths = [images.path] if images.key else match_file_names(r".*\.npy", sorted(images.path.parent.iterdir()))
    matches = [
        array
        for path in paths
        for array in _list_arrays(path)
        if words.intersection(_list_words(array))
        and "class" not in _list_words(array)
        and _get_split_word(array) == _get_split_word(images)
        and array != images
    ]
    if len(matches) > 1:
        raise FeintError(f"Expected one array to describe {images}, got {matches[0]} and {matches[1]}.")
    return matches[0] if matches else None


def _read_labels(images: ArrayFile) -> list[str | None]:
    count = images.shape[0]
    if (array := _find_sibling(images, LABEL_WORDS)) is None:
        return [None] * count
    if array.dtype.kind in "SU":
        return list(array.read_strings(count))
    values = array.read_array()
    if values.ndim == 2 and values.shape[1] > 1 and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all():
        values = values.argmax(1)
    return [None if label == -1 else str(label) for label in to_integers(values, count, array)]


def _read_image_arrays(request: ReadRequest) -> "Dataset":
    from feint.image.arrays import ImageArray, ImageArrayStore  # imports PyTorch
    from feint.image.datasets import assemble_dataset
    from feint.image.domain import ImageDomain

    files = [array for path in request.files for array in _list_image_arrays(path)]
    if any(array.key for array in files):
        get_single_file(request.files)
    split_words = [_get_split_word(array) for array in files]
    if len(files) > 1 and (None in split_words or len(set(split_words)) < len(files)):
        raise FeintError(f"Expected one array of images for each split, got {', '.join(map(str, files[:4]))}.")
    arrays, records, names, notes = [], [], [], []
    for file, split_word in zip(files, split_words, strict=True):
        limits.check_limit(limits.MAX_IMAGE_PIXELS, math.prod(_get_sides(file.shape)), "pixels in an image", file)
        if file.key:
            limits.check_limit(MAX_ARCHIVE_ARRAY_BYTES, math.prod(file.shape) * file.dtype.itemsize, "bytes", file)
        array = ImageArray(file.path.absolute(), file.key, file.shape[-1] not in IMAGE_CHANNEL_COUNTS)
        arrays.append(replace(array, white_level=array.infer_white_level(file)))
        if arrays[-1].white_level == 255 and file.dtype != np.uint8:
            notes.append(f"{file} exceeds 1, so it is read in 0 to 255 units.")
        row_names, name_array = (
            [file.make_row_name(row) for row in range(file.shape[0])],
            _find_sibling(file, {"names"}),
        )
        names += name_array.read_strings(file.shape[0]) if name_array else row_names
        is_test = None if split_word is None else IS_TEST[split_word]
        records += [
            FileRecord(Path(name), label, is_test) for name, label in zip(row_names, _read_labels(file), strict=True)
        ]
    domain = ImageDomain(**{"size": min(_get_sides(files[0].shape))} | dict(request.options))
    data = assemble_dataset(request.format, request.path, records, domain, ImageArrayStore(arrays, domain.size), names)
    class_names = data.class_names
    if files[0].key and "class_names" in list_array_keys(files[0].path):
        class_names = ArrayFile(files[0].path, "class_names").read_strings()
        if len(class_names) < data.classes:
            raise FeintError(f"{request.path} has labels up to {data.classes - 1}, but {len(class_names)} class names.")
    return replace(data, class_names=class_names, notes=[*notes, *data.notes])


IMAGE_ARRAY = Reader(select_image_arrays, _read_image_arrays, ("size",))
