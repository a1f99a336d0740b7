"""Building an image data set from files with their labels and splits."""

import os
import re
import statistics
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from feint import limits
from feint.core.dataset import UNLABELED, Dataset, InputStore, Split
from feint.errors import FeintError
from feint.image.codec import ImageFileStore, read_shorter_side
from feint.image.domain import MIN_SIZE, ImageDomain
from feint.image.imagenet import load_imagenet_classes
from feint.names import escape_surrogates, normalize_name
from feint.storage.class_directories import FileRecord, number_classes

SIZE_SAMPLE_COUNT = 64
NUMBER_PATTERN = r"[+-]?\d+([.,]\d*)?(e[+-]?\d+)?"


def make_dataset(format_name: str, source_path: Path, records: list[FileRecord], options: Mapping[str, Any]) -> Dataset:
    """Number the classes and split the images. No image is decoded yet.

    Args:
        format_name: The reader's registered name.
        source_path: The directory or table, for error messages.
        records: At least one image file.
        options: The fields of `ImageDomain`.

    Raises:
        FeintError: If only some images have a label or a split, or if a label is invalid.
    """
    domain, root = ImageDomain(**options), source_path if source_path.is_dir() else source_path.parent
    store = ImageFileStore([str(record.path.absolute()) for record in records], domain.size)
    names = [escape_surrogates(Path(os.path.relpath(record.path, root)).as_posix()) for record in records]
    data = assemble_dataset(format_name, source_path, records, domain, store, names)
    return data if "size" in options else _limit_size_to_files(data)


def assemble_dataset(
    format_name: str,
    source_path: Path,
    records: list[FileRecord],
    domain: ImageDomain,
    store: InputStore,
    sample_names: list[str],
) -> Dataset:
    """Label and split the rows of `store`, each of which has a record and a name. Raises as `make_dataset` does."""
    for field, description in (("label", "class"), ("is_test", "split")):
        incomplete_paths = [record.path for record in records if getattr(record, field) is None]
        if 0 < len(incomplete_paths) < len(records):
            raise FeintError(
                f"In {source_path}, {incomplete_paths[0]} has no {description}, although other images have one."
            )
    names, labels = _assign_class_indices(source_path, [record.label for record in records])
    notes = []
    if records[0].is_test is None:
        # Hash the name, so that a file's split depends on neither the other files nor the format.
        is_test = np.array([zlib.crc32(record.path.name.encode(errors="replace")) >> 8 & 1 for record in records], bool)
        notes.append("No split is defined, so about half of the images, chosen by file name, are held out for testing.")
        if is_test.all() or not is_test.any():
            notes.append("All file names fall in one split. Add images, or define the split.")
    else:
        is_test = np.array([record.is_test for record in records])
    images = Split(store, np.arange(len(records)), labels, sample_names)
    return Dataset(format_name, domain, names, images[~is_test], images[:0], images[is_test], notes=notes)


def _assign_class_indices(source_path: Path, raw_labels: list[str | None]) -> tuple[Sequence[str], np.ndarray]:
    if raw_labels[0] is None:
        return [], np.full(len(raw_labels), UNLABELED)
    labels = [normalize_name(str(label)) for label in raw_labels]
    distinct = sorted(set(labels))
    if any(re.fullmatch(NUMBER_PATTERN, label) for label in distinct):
        index = {label: _parse_class_index(label, source_path) for label in distinct}
        names = [str(number) for number in range(max(index.values()) + 1)]
    elif all(re.fullmatch(r"n\d{8}", label) for label in distinct):
        index, names = load_imagenet_classes()
        if unknown_synsets := [label for label in distinct if label not in index]:
            raise FeintError(f"{source_path} has the class {unknown_synsets[0]}, which is not one of ImageNet-1k's.")
    else:
        names, indices = number_classes([str(label) for label in raw_labels])
        index = dict(zip(labels, indices, strict=True))
    return names, np.array([index[label] for label in labels])


def _parse_class_index(label: str, source_path: Path) -> int:
    """Accept 388.0 and 3.88E+02, which spreadsheets write. Reject 1,000, whose separator is ambiguous."""
    if re.fullmatch(NUMBER_PATTERN, label) and not re.fullmatch(r"[1-9]\d*[.,]\d{3}", label):
        number = float(label.replace(",", "."))
        if 0 <= number < limits.MAX_CLASSES and number.is_integer():
            return int(number)
    raise FeintError(
        f"{source_path} has numeric labels: expected integers from 0 to {limits.MAX_CLASSES - 1}, got '{label}'."
    )


def _limit_size_to_files(data: Dataset) -> Dataset:
    """Reduce the default size to the median image size, so that small images are not upsampled."""
    files = cast(ImageFileStore, data.test.inputs)
    sampled_paths = files.paths[:: -(-len(files.paths) // SIZE_SAMPLE_COUNT)]
    sides = [side for path in sampled_paths if (side := read_shorter_side(Path(path)))]
    size = max(min(statistics.median_low(sides or [files.size]), files.size), MIN_SIZE)
    files = replace(files, size=size)
    splits = {name: replace(getattr(data, name), inputs=files) for name in ("train", "validation", "test")}
    notes = [f"No size is set, so images are resized to {size} pixels."] if set(sides) != {size} else []
    return replace(data, domain=ImageDomain(size=size), notes=[*data.notes, *notes], **splits)
