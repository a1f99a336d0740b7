"""Keypoint tables with one row for each frame, such as those that users of MediaPipe write."""

import csv
import io
import re
from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path

import numpy as np
import pydantic_core

from feint import limits
from feint.core.reader import match_file_names
from feint.errors import FeintError, make_unknown_name_error, wrap_read_errors
from feint.image.readers import IMAGE_SUFFIXES
from feint.skeleton.readers.base import DataOptions, RawDataset
from feint.skeleton.readers.detection import get_encoding, prefer_to_images, read_prefix, sample_files
from feint.skeleton.readers.directories import MIN_PARALLEL_FILE_COUNT
from feint.skeleton.readers.factory import make_skeleton_reader
from feint.skeleton.readers.recordings import OPTION_NAMES, Recording, assemble_dataset, parse_files
from feint.skeleton.readers.table_columns import Columns, group_unnamed_columns, infer_point_shape, parse_header
from feint.storage.class_directories import IS_TEST

TABLE_PATTERN = r".*\.(csv|tsv|txt)"
SEPARATORS = "\t;|, "  # in order of precedence: a decimal comma, or a space after the separator, may also occur
MIN_SEPARATOR_COUNT = 30  # the smallest layout has 34 values in a row
MAX_TITLE_LINE_COUNT = 50
MAX_LINE_LENGTH = 2**17
MISSING_VALUES = ("", "none", "null", "na", "n/a", "#n/a")


@dataclass(frozen=True)
class TableStart:
    """The index of a table's first line, which follows any title, and that line's separator."""

    line_index: int
    separator: str


def read_tables(root: Path, files: list[Path], options: DataOptions) -> RawDataset:
    """Read each table as one clip or, if it has a class or clip column, as one clip for each run of equal values."""
    # A few files may each hold many clips, so they are streamed. Workers return all clips of a file at once.
    is_streamed = len(files) < MIN_PARALLEL_FILE_COUNT
    tables = map(_read_table, files) if is_streamed else parse_files(_list_recordings, files, files)
    return assemble_dataset(root, chain.from_iterable(tables), options)


def _list_recordings(path: Path) -> list[Recording | None]:
    return list(_read_table(path))


def _split_lines(prefix: str) -> list[str]:
    return [line.rstrip("\n") for line in islice(io.StringIO(prefix, newline=None), MAX_TITLE_LINE_COUNT + 1)]


def _find_table(prefix: str) -> TableStart | None:
    """Locate the first line with enough columns. Return None if there is none, or if the rows name image files."""
    lines = _split_lines(prefix)
    for index, line in enumerate(lines[:MAX_TITLE_LINE_COUNT]):
        for separator in SEPARATORS:
            cells = line.split(separator)
            is_wide = sum(bool(cell.strip(' "')) for cell in cells) > MIN_SEPARATOR_COUNT
            if is_wide and (separator != " " or sum(map(_is_number, cells)) > MIN_SEPARATOR_COUNT or "x" in cells[1]):
                sample = "".join(lines[index : index + 2]).lower()
                return None if any(suffix in sample for suffix in IMAGE_SUFFIXES) else TableStart(index, separator)
    return None


def _is_number(cell: str) -> bool:
    with suppress(ValueError):
        _parse_number(cell)
        return True
    return False


def _parse_number(cell: str) -> float:
    """Parse a cell that may be empty, or have a decimal comma. A missing value is NaN."""
    text = cell.strip().lower()
    return np.nan if text in MISSING_VALUES else float(text.replace(",", "."))


def _parse_plain_numbers(cells: tuple[str, ...]) -> "array[float] | None":
    """Parse cells several times faster than `float` does, or return None unless all are JSON numbers."""
    text = ",".join(cells)
    with suppress(ValueError, TypeError, OverflowError):
        values = array("d", pydantic_core.from_json(f"[{text}]"))
        if len(values) == len(cells) and "true" not in text and "false" not in text:
            return values
    return None


def _iterate_rows(path: Path, start: TableStart) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each line that is not blank."""
    with path.open("rb") as file:
        encoding = get_encoding(file.read(2))
    with path.open(encoding=encoding, errors="surrogateescape") as file:
        lines = islice(iter(partial(file.readline, MAX_LINE_LENGTH), ""), start.line_index, None)
        stripped_lines = map(str.strip, lines) if start.separator == " " else lines
        reader = csv.reader(stripped_lines, delimiter=start.separator, skipinitialspace=True)
        for cells in reader:
            if len(cells) > 1 or (cells and cells[0].strip()):
                yield start.line_index + reader.line_num, cells


def _infer_columns(rows: list[list[str]]) -> Columns:
    """Interpret a table without a header from its first rows: a text column is the class."""
    cells = rows[0][: len(rows[0]) - (not any(row[-1].strip() for row in rows))]  # a trailing separator
    text_indices = [index for index, cell in enumerate(cells) if not _is_number(cell)]
    if len(text_indices) > 1:
        raise ValueError(
            f"expected a header that names the coordinates, such as x0,y0,z0,x1,..., got {','.join(cells)[:60]}"
        )
    indices = [index for index in range(len(cells)) if index not in text_indices]
    first_cells = [row[indices[0]].strip() for row in rows if len(row) > indices[0]]
    if all(cell.isdecimal() for cell in first_cells) and infer_point_shape(len(indices) - 1):
        numbers = [*map(int, first_cells)]
        is_counter = numbers[0] <= 1 if infer_point_shape(len(indices)) else True
        if is_counter and numbers == sorted(set(numbers)):
            indices = indices[1:]
    return group_unnamed_columns(indices, {"class": text_indices[0]} if text_indices else {})


def _read_table(path: Path) -> Iterator[Recording | None]:
    with wrap_read_errors(path, "a keypoint table"):
        limits.check_limit(limits.MAX_TEXT_BYTES, path.stat().st_size, "bytes", path)
        if (start := _find_table(read_prefix(path))) is None:
            yield None
            return
        rows = _iterate_rows(path, start)
        first_rows = list(islice(rows, 4))
        header = first_rows[0][1]
        columns = parse_header(tuple(header))
        if columns is None:
            yield from _split_clips(
                path, chain(first_rows, rows), _infer_columns([cells for _, cells in first_rows]), len(header)
            )
        else:  # appending to a file repeats its header
            data_rows = (row for row in chain(first_rows, rows) if row[1] != header)
            yield from _split_clips(path, data_rows, columns, len(header))


def _split_clips(
    path: Path, rows: Iterator[tuple[int, list[str]]], columns: Columns, cell_count: int
) -> Iterator[Recording]:
    """Start a new clip where the class, clip or split changes, or where the frame number restarts."""
    get_values, value_count = itemgetter(*columns.values), len(columns.values)
    key_columns = [columns.roles.get(role) for role in ("class", "clip", "split")]
    has_keys, frame_column = any(index is not None for index in key_columns), columns.roles.get("frame")
    required_count = max(*columns.values, *columns.roles.values()) + 1
    values, key, frame_number, names = array("d"), ["", "", ""], -np.inf, set[str]()

    def finish_clip(is_last: bool) -> Recording:
        class_name, clip_name, _ = key
        suffix = re.sub(r"[/\\\0]", "_", f"{class_name}-{clip_name}".lstrip("-") if clip_name else str(len(names)))
        if suffix in names:
            raise FeintError(
                f"{path}: the rows of clip '{clip_name}' are not consecutive. Sort them by clip and frame."
            )
        is_whole_file = is_last and not names and not has_keys
        names.add(suffix)
        recording = _make_recording(path, values, columns, key)
        return recording if is_whole_file else replace(recording, path=path.with_name(f"{path.name}#{suffix}"))

    for line_number, cells in rows:
        if len(cells) < required_count or any(cell.strip() for cell in cells[cell_count:]):
            if any(cell.strip() for cell in cells[min(columns.values) :]):
                raise FeintError(f"{path}, line {line_number}: expected {cell_count} cells, got {len(cells)}.")
            cells = cells + [""] * required_count
        row_key = ["" if index is None else cells[index].strip() for index in key_columns]
        if (row := _parse_plain_numbers(get_values(cells))) is None:
            try:
                row = array("d", map(_parse_number, get_values(cells)))
            except ValueError:
                cell = next(cell for cell in get_values(cells) if not _is_number(cell))
                raise FeintError(f"{path}, line {line_number}: expected a number, got '{cell[:40]}'.") from None
            if np.isnan(row).all():
                if not any(cell.strip() for cell in cells) and (cell_count > value_count or not values):
                    continue  # a spreadsheet's empty row: a frame would have its number or its class
                row, row_key = array("d", [0]) * value_count, row_key if any(row_key) else key
        is_new_clip = row_key != key
        if frame_column is not None and _is_number(cells[frame_column]):
            previous_number, frame_number = frame_number, _parse_number(cells[frame_column])
            is_new_clip |= frame_number < previous_number and frame_number <= 1 and has_keys
            if frame_number <= previous_number and not is_new_clip:
                raise FeintError(
                    f"{path}, line {line_number}: expected increasing frame numbers and one person, got frame "
                    f"{frame_number:g} after {previous_number:g}."
                )
        if is_new_clip and values:
            yield finish_clip(is_last=False)
            values = array("d")
        key = row_key
        values.extend(row)
        if len(values) > limits.MAX_FRAMES * value_count:
            raise FeintError(f"{path}, line {line_number}: a clip exceeds the limit of {limits.MAX_FRAMES:,} frames.")
    yield finish_clip(is_last=True)


def _make_recording(path: Path, values: "array[float]", columns: Columns, key: list[str]) -> Recording:
    class_name, _, split = key
    if not values:
        return Recording(path, None, "no body")
    if "split" in columns.roles and split.lower() not in IS_TEST:
        raise FeintError(f"{path}: {make_unknown_name_error('split', split, IS_TEST)}")
    motion = np.array(values).reshape(-1, 1, len(columns.values) // columns.channel_count, columns.channel_count)
    is_index = re.fullmatch(r"[0-9]{1,9}([.,]0*)?", class_name) is not None
    return Recording(
        path,
        motion,
        channels=columns.channels,
        class_index=int(_parse_number(class_name)) if is_index else None,
        class_name=None if is_index else " ".join(class_name.split()) or None,
        is_test=IS_TEST.get(split.lower()),
    )


def _is_keypoint_table(path: Path) -> bool:
    prefix = read_prefix(path)
    if (start := _find_table(prefix)) is None:
        return False
    line = _split_lines(prefix)[start.line_index]
    cells = [cell.strip(' "') for cell in line.split(start.separator)]
    try:
        return sum(_is_number(cell) for cell in cells if cell) > MIN_SEPARATOR_COUNT or bool(parse_header(tuple(cells)))
    except ValueError:  # reported with the file's name when it is read
        return True


def _select_tables(root: Path, files: list[Path]) -> list[Path]:
    candidates = match_file_names(TABLE_PATTERN, files)
    return candidates if any(map(_is_keypoint_table, sample_files(candidates))) else []


def _has_class_tables(files: list[Path]) -> bool:
    """Among images, a single table is more probably their features or annotations, and so is one for each image."""
    image_stems = {file.stem for file in files if file.suffix.lower() in IMAGE_SUFFIXES}
    tables = [file for file in match_file_names(TABLE_PATTERN, files) if file.stem not in image_stems]
    return len({file.parent for file in sample_files(tables) if _is_keypoint_table(file)}) > 1


KEYPOINT_CSV = prefer_to_images(
    make_skeleton_reader(_select_tables, read_tables, (*OPTION_NAMES, "channels")), _has_class_tables
)
