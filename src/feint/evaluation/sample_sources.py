"""What an attack file records about the origin of each sample."""

from collections.abc import Mapping
from typing import Self

import torch
from pydantic import PositiveInt
from torch import Tensor

from feint.config import Config
from feint.core.dataset import Split
from feint.skeleton.datasets import CachedClips
from feint.storage.tensors import ChunkedTensor, iterate_bytes

TENSOR_NAME = "sources"


class SampleSources(Config):
    """Columns with one entry for each sample. A column is None if the data or an older file does not have it."""

    names: tuple[str, ...] | None = None
    """The source names, as in `Split.names`."""
    frame_counts: tuple[PositiveInt, ...] | None = None
    """The lengths of raw clips, without padding."""
    image_sizes: tuple[tuple[PositiveInt, PositiveInt] | None, ...] | None = None
    """The (width, height) of each clip's own video."""

    @classmethod
    def from_split(cls, samples: Split) -> Self:
        """Collect the columns of `samples`."""
        store = samples.inputs
        columns = {
            name: getattr(store, name) for name in ("frame_counts", "image_sizes") if isinstance(store, CachedClips)
        }
        selected = {name: [column[row] for row in samples.rows] for name, column in columns.items() if column}
        return cls(names=samples.names, **selected)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, ChunkedTensor], sample_count: int) -> Self:
        """Invert `to_tensors`; raise `ValueError` unless every column has `sample_count` entries."""
        if TENSOR_NAME not in tensors:
            return cls()
        sources = cls.model_validate_json(b"".join(iterate_bytes(tensors[TENSOR_NAME])))
        for name, column in sources:
            if column is not None and len(column) != sample_count:
                raise ValueError(f"expected {sample_count} {name}, got {len(column)}")
        return sources

    def to_tensors(self) -> dict[str, Tensor]:
        """Return one row of JSON bytes. Metadata would not do, since a safetensors header is limited to 100 MB."""
        return {TENSOR_NAME: torch.frombuffer(bytearray(self.model_dump_json().encode()), dtype=torch.uint8)[None]}
