"""Hashing and naming collections of tensors."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class ChunkedTensor:
    """A tensor that is read in chunks. `read_chunks` yields consecutive slices of its first axis."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    read_chunks: Callable[[], Iterable[Tensor]]


def iterate_bytes(tensor: Tensor | ChunkedTensor) -> Iterator[memoryview]:
    """Yield a tensor's contents in row-major order."""
    for chunk in [tensor] if isinstance(tensor, Tensor) else tensor.read_chunks():
        flat = chunk.detach().cpu().contiguous().as_strided((chunk.numel(),), (1,))  # a short one may have any stride
        yield flat.view(torch.uint8).numpy().data


def hash_tensors(tensors: Mapping[str, Tensor | ChunkedTensor]) -> str:
    """Return a 32-digit hexadecimal hash of the tensors' names, dtypes, shapes and values."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode())
        for contents in iterate_bytes(tensor):
            digest.update(contents)
    return digest.hexdigest()[:32]


def add_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Prepend `prefix` to every key."""
    return {prefix + name: tensor for name, tensor in tensors.items()}


def select_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors whose key starts with `prefix`, with the prefix removed."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
