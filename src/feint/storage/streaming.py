"""Feint files that are larger than memory: written and read a batch at a time."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from feint.storage.artifact import make_header, open_tensors, read_header, verify_checksum
from feint.storage.atomic import write_atomically
from feint.storage.hashing import hash_json
from feint.storage.outputs import check_suffix
from feint.storage.tensors import ChunkedTensor, hash_tensors, iterate_bytes

DTYPE_NAMES = {torch.int64: "I64", torch.float32: "F32", torch.uint8: "U8"}
CHUNK_SIZE = 64


def save_chunked(
    path: Path, kind: str, tensors: Mapping[str, Tensor | ChunkedTensor], metadata: Mapping[str, Any]
) -> None:
    """Write the same file as `Artifact.save` chunk by chunk; the safetensors library needs all tensors in memory."""
    check_suffix(path)
    header: dict[str, Any] = {"__metadata__": make_header(kind, metadata, hash_tensors(tensors))}
    names, offset = sorted(tensors, key=lambda name: -tensors[name].dtype.itemsize), 0  # widest first, for alignment
    for name in names:
        dtype, shape = tensors[name].dtype, list(tensors[name].shape)
        end = offset + math.prod(shape) * dtype.itemsize
        header[name], offset = {"dtype": DTYPE_NAMES[dtype], "shape": shape, "data_offsets": [offset, end]}, end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            file.writelines(iterate_bytes(tensors[name]))


def load_chunked(path: Path, kind: str) -> tuple[dict[str, ChunkedTensor], dict[str, Any]]:
    """Verify a file's checksum, and return its lazily read tensors and its metadata."""
    _, metadata, checksum = read_header(path, kind)
    with open_tensors(path) as file:
        tensors = {name: _open_tensor(path, name, file.get_slice(name)) for name in file.keys()}  # noqa: SIM118
    verify_checksum(path, checksum, hash_json(kind, hash_tensors(tensors), metadata))
    return tensors, metadata


def stack_rows(shape: tuple[int, ...], read_rows: Callable[[], Iterable[Tensor]]) -> ChunkedTensor:
    """Return the float32 tensor of the rows that `read_rows` yields, with the chunk size of `load_chunked`."""

    def read_chunks() -> Iterator[Tensor]:
        rows = iter(read_rows())
        while chunk := list(islice(rows, CHUNK_SIZE)):
            yield torch.stack(chunk).float()

    return ChunkedTensor(torch.float32, shape, read_chunks)


def _open_tensor(path: Path, name: str, view: Any) -> ChunkedTensor:
    shape = tuple(view.get_shape())

    def read_chunks() -> Iterator[Tensor]:
        for start in range(0, shape[0], CHUNK_SIZE):
            # Remapped for each chunk, so that pages do not accumulate in the process.
            with open_tensors(path) as file:
                chunk = file.get_slice(name)[start : min(start + CHUNK_SIZE, shape[0])].clone()
            yield chunk

    return ChunkedTensor(view[:1].dtype, shape, read_chunks)
