"""Parsing a table of image files, labels and splits. Does not import PyTorch."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import charset_normalizer

from feint import limits
from feint.errors import FeintError, make_unknown_name_error, wrap_read_errors
from feint.storage.class_directories import IS_TEST, FileRecord

COLUMNS = {
    "file": ("file", "filename", "path", "filepath", "image", "imageid"),
    "label": ("label", "class"),
    "split": ("split",),
}
MAX_TITLE_LINE_COUNT = 50
ID_SUFFIXES = (".png", ".jpg", ".jpeg", ".PNG", ".JPG", ".JPEG")
HEADERLESS_ROW = re.compile(
    r'"?(?P<file>[^,;\t|"]+\.(?:jpe?g|png|bmp|gif|tiff?|webp|p[pg]m))"?[\s,;|]+"?(?P<label>n?\d[\d.e+]*)"?[\s,;|]*',
    re.IGNORECASE,
)


def has_label_column(path: Path) -> bool:
    """Return whether `path` is a table of image files with labels, judging by its first row."""
    with suppress(FeintError):
        return any("label" in row or "one_based_label" in row for _, row in islice(_iterate_rows(path), 1))
    return False


def read_table(path: Path) -> list[FileRecord]:
    """Parse a table of image files: a CSV file with a header, or ImageNet's lines of a file name and a label.

    Raises:
        FeintError: If a row is malformed, or names a missing file, a duplicate file or an unknown split.
    """
    records, line_numbers = [], dict[Path, int]()
    for line, row in _iterate_rows(path):
        file = _find_image(path, line, row["file"].replace("\\", "/"))
        if line_numbers.setdefault(file, line) != line:
            raise FeintError(f"{path}, lines {line_numbers[file]} and {line}: {row['file']} is listed twice.")
        if "split" in row and row["split"].lower() not in IS_TEST:
            raise FeintError(f"{path}, line {line}: {make_unknown_name_error('split', row['split'], IS_TEST)}")
        label = " ".join(row.get("label", "").replace("\0", " ").split())  # fixed-width exports pad with NUL
        if "one_based_label" in row:
            if not (match := re.fullmatch(r"([1-9]\d{0,5})([.,]0{1,2})?", row["one_based_label"])):
                raise FeintError(
                    f"{path}, line {line}: expected TrueLabel to be an integer from 1, as in the NIPS 2017 data set, "
                    f"got '{row['one_based_label']}'. For labels from 0, name the column 'label'."
                )
            label = str(int(match[1]) - 1)
        records.append(FileRecord(file, label or None, IS_TEST.get(row.get("split", "").lower())))
    if not records:
        raise FeintError(f"{path} lists no images.")
    return records


def _find_image(path: Path, line: int, name: str) -> Path:
    """Look beside the table, in images/, and in the directory with the table's name, such as val/ for val.txt."""
    directories = (path.parent, path.parent / "images", path.parent / path.stem, path.parent / "ILSVRC2012_img_val")
    with wrap_read_errors(f"{path}, line {line},", "a file name", OSError):
        for suffix in ("", *ID_SUFFIXES):
            for directory in directories:
                if (file := directory / f"{name}{suffix}").is_file():
                    return file
    raise FeintError(f"{path}, line {line}: there is no file {path.parent / name}, nor in images/ or {path.stem}/.")


def _iterate_rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line number, and its cells by the keys of `COLUMNS`."""
    with wrap_read_errors(path, "a table of images"):
        limits.check_limit(limits.MAX_TEXT_BYTES, path.stat().st_size, "bytes", path)
        # A one-byte sample disables the library's language statistics, which fail on short or repetitive tables.
        text = charset_normalizer.from_path(
            path, cp_isolation=["utf_8", "utf_16", "cp1252"], steps=1, chunk_size=1, preemptive_behaviour=False
        ).best()
        if text is None:
            raise ValueError("expected text in UTF-8, UTF-16 or Windows-1252")
    lines = io.StringIO(str(text), newline=None).readlines()
    with wrap_read_errors(path, "a table of images", csv.Error):
        if (header_location := _find_header(lines)) is None:
            yield from _iterate_headerless_rows(path, lines)
            return
        start, separator, header = header_location
        columns = {
            role: header.index(name) for role, names in COLUMNS.items() for name in names[::-1] if name in header
        }
        if "label" not in columns and {"imageid", "truelabel"} <= set(header):
            columns["one_based_label"] = header.index("truelabel")
        reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
        for cells in ([cell.strip() for cell in row] for row in reader):
            line = start + 1 + reader.line_num
            if not any(cells) or _normalize_column_names(cells) == header:
                continue
            if len(cells) <= max(columns.values()) or any(cells[len(header) :]):
                raise FeintError(
                    f"{path}, line {line}: expected {len(header)} cells as in the header, got {len(cells)}."
                )
            yield line, {role: cells[index] for role, index in columns.items()}


def _iterate_headerless_rows(path: Path, lines: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    rows = [(index + 1, line.strip()) for index, line in enumerate(lines) if line.strip(" \t\n,;|")]
    start = next((i for i, (_, text) in enumerate(rows[:MAX_TITLE_LINE_COUNT]) if HEADERLESS_ROW.match(text)), None)
    if start is None:
        raise FeintError(
            f"{path} has no header with a 'file' column. Expected the columns file and, optionally, label and split, "
            "or lines of a file name and a class index."
        )
    for index, (line, text) in enumerate(rows):
        if match := HEADERLESS_ROW.fullmatch(text):
            yield line, match.groupdict()
        elif index >= start or HEADERLESS_ROW.match(f"{text.split()[0]} 0"):  # not a title
            raise FeintError(f"{path}, line {line}: expected a file name and a class index, got '{text[:60]}'.")


def _find_header(lines: list[str]) -> tuple[int, str, list[str]] | None:
    """Return the header's line index, its separator and its column names. Title lines may precede it."""
    for index, line in enumerate(lines[:MAX_TITLE_LINE_COUNT]):
        for separator in ",;\t|":
            header = _normalize_column_names(next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
            if set(header) & set(COLUMNS["file"]):
                return index, separator, header
    return None


def _normalize_column_names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s_]", "", cell.lower()) for cell in cells]
