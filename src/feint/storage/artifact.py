"""Feint's file format: safetensors with a kind, a format version and a checksum in the metadata."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from feint.errors import FeintError, wrap_read_errors
from feint.names import escape_surrogates
from feint.storage.atomic import lock_path, write_atomically
from feint.storage.discovery import PathLike, validate_file
from feint.storage.hashing import hash_json
from feint.storage.outputs import check_suffix
from feint.storage.tensors import hash_tensors

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Artifact:
    """The contents of a Feint file.

    Attributes:
        kind: The file type, such as "model" or "attack".
        tensors: The tensors by name.
        metadata: JSON-serializable values.
    """

    kind: str
    tensors: Mapping[str, Tensor]
    metadata: Mapping[str, Any]

    @property
    def checksum(self) -> str:
        """The hash of the kind, the tensors and the metadata."""
        return hash_json(self.kind, hash_tensors(self.tensors), self.metadata)

    def save(self, path: PathLike) -> None:
        """Write the file atomically; raise `FeintError` if the suffix is invalid or the write fails."""
        check_suffix(Path(path))
        header = make_header(self.kind, self.metadata, hash_tensors(self.tensors))
        contiguous_tensors = {
            name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
            for name, tensor in self.tensors.items()
        }
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(safetensors.torch.save(contiguous_tensors, header))


@contextmanager
def open_tensors(path: PathLike) -> Iterator[Any]:
    """Memory-map a safetensors file. Any exception in the block is reported as an error in that file."""
    with wrap_read_errors(path, "a Feint file"), Path(path).open("rb") as handle:
        name = str(path) if escape_surrogates(str(path)) == str(path) else f"/dev/fd/{handle.fileno()}"  # needs UTF-8
        with safetensors.safe_open(name, "pt") as file:
            yield file


def make_header(kind: str, metadata: Mapping[str, Any], tensor_hash: str) -> dict[str, str]:
    """Return the safetensors metadata of a Feint file whose tensors hash to `tensor_hash`."""
    header = {name: json.dumps(value) for name, value in metadata.items()}
    checksum = hash_json(kind, tensor_hash, metadata)
    return header | {"feint": kind, "format_version": str(FORMAT_VERSION), "checksum": checksum}


def read_header(path: PathLike, *kinds: str) -> tuple[str, dict[str, Any], str]:
    """Return the kind, the metadata and the checksum of a file that must be one of `kinds`."""
    validate_file(Path(path))
    with open_tensors(path) as file:
        header = dict(file.metadata() or {})
        kind = header.pop("feint", None)
        if kind is None:
            raise FeintError(f"{path} was not written by Feint. For a model's checkpoint, use `feint import`.")
        if (version := int(header.pop("format_version"))) > FORMAT_VERSION:
            raise FeintError(
                f"{path} has format version {version}, but expected at most {FORMAT_VERSION}. Upgrade Feint."
            )
        if kind not in kinds:
            raise FeintError(f"{path} is a Feint {kind} file; expected kind {' or '.join(kinds)}.")
        checksum = header.pop("checksum")
        return kind, {name: json.loads(value) for name, value in header.items()}, checksum


def verify_checksum(path: PathLike, expected: str, actual: str) -> None:
    """Raise `FeintError` if the two checksums of the file at `path` differ."""
    if actual != expected:
        raise FeintError(f"{path} is corrupt or was edited: its contents do not match its checksum.")


def load_artifact(path: PathLike, *kinds: str) -> Artifact:
    """Load a Feint file and verify its checksum.

    Raises:
        FeintError: If the file is missing or corrupt, has a newer format version, or is not one of `kinds`.
    """
    kind, metadata, checksum = read_header(path, *kinds)
    with open_tensors(path) as file:
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not a dict)
    artifact = Artifact(kind, tensors, metadata)
    verify_checksum(path, checksum, artifact.checksum)
    return artifact


def load_if_valid(path: Path, kind: str) -> Artifact | None:
    """Load a cached artifact, or return None if it is missing or corrupt."""
    try:
        return load_artifact(path, kind)
    except FeintError:
        return None


def load_or_compute(cache_path: Path, kind: str, compute_artifact: Callable[[], Artifact]) -> Artifact:
    """Load the artifact at `cache_path`. If it is missing or corrupt, compute and save it under a file lock.

    Args:
        cache_path: Location of the safetensors file.
        kind: Expected value of the `feint` metadata key.
        compute_artifact: Called at most once, on a cache miss.
    """
    with lock_path(cache_path):
        artifact = load_if_valid(cache_path, kind)
        if artifact is None:
            artifact = compute_artifact()
            artifact.save(cache_path)
        return artifact
