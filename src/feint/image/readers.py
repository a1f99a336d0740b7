"""The image formats: class directories or a flat directory, and a table of files. Does not import PyTorch."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from feint.core.reader import Reader, ReadRequest
from feint.errors import FeintError
from feint.names import normalize_name
from feint.storage.class_directories import parse_directories
from feint.storage.discovery import filter_images, is_mostly_images

if TYPE_CHECKING:
    from feint.core.dataset import Dataset

TABLE_SUFFIXES = {".csv", ".tsv", ".txt"}
MAX_TABLE_COUNT = 10  # more are per-image annotations


def _select_table(path: Path, files: list[Path]) -> list[Path]:
    """Select the user's table, or labels.csv, or else a table with labels for images that have no class directories."""
    tables = [file for file in files if path in (file, file.parent) and file.suffix.lower() in TABLE_SUFFIXES]
    if named_tables := [file for file in tables if file == path or file.name.lower() == "labels.csv"]:
        return named_tables[:1]
    if not 0 < len(tables) <= MAX_TABLE_COUNT or len({file.parent for file in filter_images(files)}) != 1:
        return []
    from feint.image.tables import has_label_column  # imports the encoding detector

    tables = list(filter(has_label_column, tables))
    if len(tables) > 1:
        raise FeintError(f"Expected one table of labels, got {tables[0]} and {tables[1]}. Pass the path of one.")
    return tables


def _select_images(path: Path, files: list[Path]) -> list[Path]:
    """Select nothing if there is a table, which overrides the directory names."""
    return filter_images(files) if path.is_dir() and not _select_table(path, files) else []


def _read_directory(request: ReadRequest) -> "Dataset":
    root = request.path
    records = parse_directories(root, request.files)
    # A directory such as ImageNet's val/ is commonly used for both fitting and scoring, so only test/ is not split.
    if records[0].is_test is None and Path(os.path.normpath(root.absolute())).name.lower() in ("test", "testing"):
        records = [record._replace(is_test=True) for record in records]
    labels = {normalize_name(record.label or "") for record in records}
    if len(labels) == 1 and not re.fullmatch(r"n\d{8}", labels.pop()):
        records = [record._replace(label=None) for record in records]  # a single directory, such as images/
    from feint.image.datasets import make_dataset

    return make_dataset(request.format, root, records, request.options)


def _read_table(request: ReadRequest) -> "Dataset":
    from feint.image.tables import read_table  # imports the encoding detector

    records = read_table(request.files[0])
    from feint.image.datasets import make_dataset

    return make_dataset(request.format, request.files[0], records, request.options)


IMAGE_FOLDER = Reader(_select_images, _read_directory, ("size",), is_preferred=is_mostly_images)
IMAGE_CSV = Reader(_select_table, _read_table, ("size",), is_preferred=is_mostly_images)
