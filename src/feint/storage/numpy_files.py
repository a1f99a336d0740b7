"""Writing `.npy` and `.npz` files a batch at a time, without pickled objects."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from feint.storage.atomic import write_atomically
from feint.storage.tensors import ChunkedTensor, iterate_bytes


def save_npy(path: Path, array: Any) -> None:
    """Write a `ChunkedTensor`, or anything that `numpy.asarray` accepts, atomically."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        _write_array(file, array)


def save_npz(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write the arrays that are not None atomically, as `numpy.savez` does."""
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for key, array in arrays.items():
            if array is not None:
                with archive.open(f"{key}.npy", "w", force_zip64=True) as file:
                    _write_array(file, array)


def _write_array(file: IO[bytes], array: Any) -> None:
    if not isinstance(array, ChunkedTensor):
        np.lib.format.write_array(file, np.asarray(array), allow_pickle=False)
        return
    dtype = torch.empty(0, dtype=array.dtype).numpy().dtype
    np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": array.shape})
    file.writelines(iterate_bytes(array))
