"""NumPy files, read one row at a time so that they can be larger than memory."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from feint import limits
from feint.errors import FeintError, wrap_read_errors


@dataclass(frozen=True)
class ArrayFile:
    """An `.npy` file, or one array of an `.npz`."""

    path: Path
    key: str | None = None

    def __str__(self) -> str:
        return str(self.path) if self.key is None else f"'{self.key}' in {self.path}"

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The array's shape, from its header."""
        with self._open_array() as (_, shape, _, _):
            return shape

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The array's data type, from its header."""
        with self._open_array() as (_, _, _, dtype):
            return dtype

    def make_row_name(self, index: int) -> str:
        """Return the source name of a sample that has no name of its own, such as `clips/x_test/7`."""
        return "/".join(filter(None, (self.path.stem, self.key, str(index))))

    def read_strings(self, count: int | None = None) -> list[str]:
        """Read the array as a flat list of strings; raise `FeintError` unless it has `count` of them, if set."""
        with wrap_read_errors(self, "strings"):
            strings: list[str] = self.read_array().astype(str).ravel().tolist()
        if count not in (None, len(strings)):
            raise FeintError(f"{self} has {len(strings)} values; expected {count}.")
        return strings

    def read_array(self) -> np.ndarray:
        """Read the entire array; raise `FeintError` if it is corrupt or exceeds the size limit."""
        with self._open_array() as (file, shape, is_fortran, dtype):
            limits.check_limit(10 * limits.MAX_CLIP_VALUES, math.prod(shape), "values", self)
            return _read_values(file, shape, dtype, "F" if is_fortran else "C")

    def iterate_rows(self) -> Iterator[np.ndarray]:
        """Yield the slices of a numeric array along its first axis."""
        with self._open_array() as (file, shape, is_fortran, dtype):
            if dtype.kind not in "iuf":
                raise ValueError(f"expected a numeric dtype, got {dtype}")
            limits.check_limit(limits.MAX_CLIP_VALUES, math.prod(shape[1:]), "values in a clip", self)
            yield from (
                self.read_array()
                if is_fortran
                else (_read_values(file, shape[1:], dtype, "C") for _ in range(shape[0]))
            )

    def check_shape(self, axes: str, *sizes: int | None) -> tuple[int, ...]:
        """Validate and return the shape.

        Args:
            axes: Describes the expected shape in the error message.
            *sizes: The expected size of each axis; None matches any size.
        """
        if len(self.shape) != len(sizes) or any(
            expected not in (None, actual) for expected, actual in zip(sizes, self.shape, strict=True)
        ):
            raise FeintError(f"{self} has shape {self.shape}; expected {axes}.")
        return self.shape

    @contextmanager
    def _open_array(self) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, np.dtype[Any]]]:
        with wrap_read_errors(self, "a NumPy array"), self._open_file() as file:
            is_version_1 = np.lib.format.read_magic(file)[0] == 1
            read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
            shape, is_fortran, dtype = read_header(file)
            if dtype.kind not in "biufSU":
                raise ValueError("it contains pickled objects, which could run code. Save plain numbers or strings")
            yield file, shape, is_fortran, dtype

    def _open_file(self) -> IO[bytes]:
        if self.key is None:
            return self.path.open("rb")
        if self.key not in list_array_keys(self.path):
            raise FeintError(f"{self.path} has no array '{self.key}'. It has: {', '.join(list_array_keys(self.path))}.")
        with zipfile.ZipFile(self.path) as archive:
            return archive.open(f"{self.key}.npy")


def _read_values(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any], order: Any) -> np.ndarray:
    data = file.read(size := math.prod(shape) * dtype.itemsize)
    if len(data) < size:
        raise ValueError("it is truncated")
    return np.frombuffer(data, dtype).reshape(shape, order=order)


def list_array_keys(path: Path) -> list[str]:
    """Return the array names in an `.npz` file; raise `FeintError` if it is corrupt."""
    with wrap_read_errors(path, "an .npz archive (is the download complete?)"), zipfile.ZipFile(path) as archive:
        limits.check_compression_ratio(archive)
        return [name.removesuffix(".npy") for name in archive.namelist()]


def to_integers(values: Any, count: int | None, source: object) -> list[int]:
    """Convert labels or parent indices to a list of integers. Floats with integral values are accepted.

    Args:
        values: An array-like of shape (N,) or (N, 1).
        count: The expected N, or None for any.
        source: Names the values in error messages.
    """
    with wrap_read_errors(source, "integers"):
        array = np.asarray(values, dtype=float)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim != 1 or count not in (None, len(array)) or not (np.abs(array) < 2**31).all() or (array % 1).any():
        raise FeintError(
            f"{source} must be {count or 'a list of'} integers, got shape {array.shape}: {array.ravel()[:5]}."
        )
    return array.astype(int).tolist()
