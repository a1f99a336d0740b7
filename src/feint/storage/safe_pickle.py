"""Loading third-party pickles without executing their code. Does not import PyTorch."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from feint.errors import FeintError, wrap_read_errors
from feint.storage.discovery import validate_file


def load_pickle(path: Path) -> Any:
    """Load a pickle of plain containers and numeric NumPy arrays; raise `FeintError` for any other contents."""
    validate_file(path)
    with wrap_read_errors(path, "a pickle"), path.open("rb") as file:
        try:
            return _ArrayUnpickler(file, encoding="latin1").load()
        except _UnsafeGlobalError as error:
            raise make_unsafe_global_error(path, str(error)) from None


def make_unsafe_global_error(path: Path, name: str) -> FeintError:
    """Build the error for a pickle that references the class or function `name`."""
    return FeintError(f"{path} names {name}, and loading that could run code. Save plain arrays or tensors instead.")


class _UnsafeGlobalError(Exception):
    pass


class _NumericType:
    """Replaces `numpy.dtype`, whose pickled state can turn a numeric type into one that contains pointers."""

    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biufU":
            raise _UnsafeGlobalError(f"the array type {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        version, shape, numeric_type, is_fortran, data = state
        super().__setstate__((version, shape, _unwrap_dtype(numeric_type), is_fortran, data))


def _unwrap_dtype(numeric_type: object) -> np.dtype[Any]:
    if not isinstance(numeric_type, _NumericType):
        raise _UnsafeGlobalError("an array of an unknown type")
    return numeric_type.dtype


def _rebuild_scalar(numeric_type: object, data: bytes | str) -> Any:
    return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, _unwrap_dtype(numeric_type))[
        0
    ].item()


def _rebuild_array(
    data: bytes, numeric_type: object, shape: tuple[int, ...], order: Any, axes: Any = None
) -> np.ndarray:
    array = np.frombuffer(data, _unwrap_dtype(numeric_type))
    return array.reshape(shape, order=order) if axes is None else array.reshape(shape).transpose(axes)


_SAFE_GLOBALS: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): None,
    ("numpy", "dtype"): _NumericType,
    ("numpy.core.multiarray", "_reconstruct"): lambda *_: _Array(0),
    ("numpy.core.multiarray", "scalar"): _rebuild_scalar,
    ("numpy.core.numeric", "_frombuffer"): _rebuild_array,
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
    ("__builtin__", "bytes"): lambda: b"",
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = (module.replace("numpy._core.", "numpy.core."), name)
        if key not in _SAFE_GLOBALS:
            raise _UnsafeGlobalError(f"{module}.{name}")
        return _SAFE_GLOBALS[key]
