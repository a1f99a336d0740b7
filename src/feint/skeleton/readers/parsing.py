"""File checks and text parsing common to several readers."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from feint import limits
from feint.errors import FeintError, wrap_read_errors

# Distinguishes a present joint at the origin from a missing one. Its square is still a normal float32.
ORIGIN_OFFSET = 1e-12


def get_single_file(files: list[Path]) -> Path:
    """Return the only element of `files`; raise `FeintError` if there are several."""
    if len(files) > 1:
        raise FeintError(
            f"Expected one data set, got several, such as {files[0]} and {files[1]}. Pass the path of one."
        )
    return files[0]


def check_unique_names(names: Iterable[tuple[str, object]]) -> None:
    """Raise `FeintError` if two (name, location) pairs have the same name, so that no recording is counted twice."""
    first_locations: dict[str, object] = {}
    for name, location in names:
        if first_locations.setdefault(name.lower(), location) != location:
            raise FeintError(
                f"{first_locations[name.lower()]} and {location} are the same recording. Pass the path of one copy."
            )


def read_lines(path: Path) -> list[str]:
    """Read a text file's lines. Invalid UTF-8 is replaced, since it occurs only in comments of motion files."""
    with wrap_read_errors(path, "text", OSError):
        limits.check_limit(limits.MAX_TEXT_BYTES, path.stat().st_size, "bytes", path)
        return path.read_text(encoding="utf-8-sig", errors="replace").split("\n")


def parse_numeric_rows(
    lines: list[str], rows: Sequence[int], field_count: int, source: object, columns: Sequence[int] | None = None
) -> np.ndarray:
    """Parse lines of whitespace-separated numbers.

    Args:
        lines: All lines of the file.
        rows: The indices of the lines to parse.
        field_count: The expected number of values in each line.
        source: Names the file in error messages.
        columns: The indices of the values to return; by default all.

    Returns:
        An array of shape (rows, columns).

    Raises:
        FeintError: With the number of the first invalid line.
    """
    column_count = len(columns or range(field_count))
    if not rows:
        return np.empty((0, column_count))
    with suppress(ValueError):
        table = np.loadtxt([lines[row] for row in rows], usecols=columns, comments=None, ndmin=2)
        if table.shape == (len(rows), column_count):
            return table
    for row in rows:
        try:
            np.loadtxt([lines[row]], comments=None).reshape(field_count)
        except ValueError:
            break
    raise FeintError(f"{source}, line {row + 1}: expected {field_count} numbers, got '{lines[row].strip()[:60]}'.")
