"""Data sets and their splits, whose inputs are read lazily."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader
from torch.utils.data import Dataset as TorchDataset

from feint.core.domain import Domain
from feint.core.tensor_ops import concatenate_batches
from feint.core.torch_data import open_torch_data
from feint.errors import FeintError
from feint.runtime.rng import derive_seed
from feint.storage.hashing import hash_json
from feint.storage.tensors import hash_tensors

UNLABELED = -1
VALIDATION_FRACTION = 0.1


class InputStore(Protocol):
    """The storage of a split's inputs, addressed by row index."""

    def read_rows(self, rows: np.ndarray) -> Tensor:
        """Return the (len(rows), *shape) inputs at the indices `rows`."""

    def hash_rows(self, rows: np.ndarray) -> str:
        """Return a hash that identifies the inputs at the indices `rows`."""


@dataclass(frozen=True, eq=False)
class TensorStore:
    """An `InputStore` backed by an (N, *shape) tensor in memory."""

    x: Tensor

    def read_rows(self, rows: np.ndarray) -> Tensor:
        return self.x[torch.from_numpy(rows)]

    def hash_rows(self, rows: np.ndarray) -> str:
        return hash_tensors({"x": self.read_rows(rows)})


@dataclass(frozen=True, eq=False)
class Split:
    """N samples of a data set. Indexing it with a slice, an index array or a boolean array returns a smaller split."""

    inputs: InputStore
    """The storage of the inputs, which several splits may reference."""
    rows: np.ndarray
    """(N,) indices into `inputs`."""
    labels: np.ndarray
    """(N,) class indices; `UNLABELED` for a sample without a label."""
    row_names: Sequence[str] | None = field(default=None, repr=False)
    """The source name of every row of `inputs`; None if the inputs have no names."""

    @classmethod
    def of(cls, x: Tensor | TorchDataset | DataLoader, y: Tensor | None = None) -> Self:
        """Create a split from tensors on any device, or from PyTorch data. The split returns tensors on the CPU.

        Args:
            x: (N, *shape) inputs, or a torch `Dataset` or `DataLoader` whose items are inputs, (input, label) pairs or
                dicts. The inputs of a map-style data set are read on demand, and all others are read into memory.
            y: (N,) class indices; None for the labels of the items, if they have any.

        Raises:
            FeintError: `x` or one of its items has another type, or the labels do not have shape (N,).
        """
        source, item_labels = (x, None) if isinstance(x, Tensor) else open_torch_data(x, reads_labels=y is None)
        y, count = item_labels if y is None else y, len(source)
        labels = np.full(count, UNLABELED) if y is None else torch.as_tensor(y).long().cpu().numpy()
        if labels.shape != (count,):
            raise FeintError(f"Expected the labels 'y' to have shape ({count},), one per input, got {labels.shape}.")
        return cls(
            TensorStore(source.detach().cpu()) if isinstance(source, Tensor) else source, np.arange(count), labels
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: slice | np.ndarray) -> Self:
        return replace(self, rows=self.rows[indices], labels=self.labels[indices])

    @property
    def x(self) -> Tensor:
        """All (N, *shape) inputs, read into memory at each access. Use `batches` for a large split."""
        return self.inputs.read_rows(self.rows)

    @property
    def y(self) -> Tensor:
        """The (N,) int64 labels."""
        return torch.tensor(self.labels, dtype=torch.long)

    @property
    def names(self) -> list[str] | None:
        """The source name of each sample, such as its path relative to the data path; None if there are no names."""
        return None if self.row_names is None else [self.row_names[row] for row in self.rows]

    @property
    def is_labeled(self) -> bool:
        """Whether every sample has a label."""
        return bool((self.labels != UNLABELED).all())

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the inputs and labels, in order."""
        return hash_json(self.inputs.hash_rows(self.rows), hash_tensors({"y": self.y}))

    def shuffled(self, *seed: object) -> Self:
        """Return the samples in a random order.

        Args:
            *seed: Values from which the seed is derived, such as a seed and an epoch.
        """
        return self[np.random.default_rng(derive_seed(*seed)).permutation(len(self))]

    def sample(self, count: int | None, seed: int = 0) -> Self:
        """Return a random subset. For the same `seed`, a smaller subset is a prefix of a larger one.

        Args:
            count: The maximum number of samples; None for all of them, shuffled.
            seed: The random seed.
        """
        return self.shuffled(seed, "sample")[:count]

    def split_chunks(self, size: int) -> list[Self]:
        """Return consecutive splits of `size` samples. The last may be smaller."""
        return [self[start : start + size] for start in range(0, len(self), size)]

    def batches(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield (inputs, labels) batches in order, prefetching the next one in a background thread.

        Args:
            size: The number of samples per batch. The last batch may be smaller.
        """
        chunks = self.split_chunks(size)
        with ThreadPoolExecutor(1) as executor:
            pending = [executor.submit(self.inputs.read_rows, chunk.rows) for chunk in chunks[:1]]
            for index, chunk in enumerate(chunks):
                pending += [
                    executor.submit(self.inputs.read_rows, next_chunk.rows)
                    for next_chunk in chunks[index + 1 : index + 2]
                ]
                yield pending.pop(0).result(), chunk.y

    def map_batches(self, function: Callable[[Tensor], Tensor], batch_size: int = 64) -> Tensor:
        """Apply `function` to each batch of inputs, and concatenate its outputs along the sample axis."""
        return concatenate_batches((function(x) for x, _ in self.batches(batch_size)), len(self))

    def split_stratified(self, fraction: float) -> tuple[Self, Self]:
        """Hold out `fraction` of every class, deterministically, and return (remaining, held-out) splits."""
        is_held_out = np.zeros(len(self), dtype=bool)
        order = np.random.default_rng(0).permutation(len(self))
        order = order[np.argsort(self.labels[order], kind="stable")]
        is_held_out[order[np.diff(np.floor(np.arange(len(self) + 1) * fraction + 1e-9)) > 0]] = True
        return self[~is_held_out], self[is_held_out]


SplitLike = Split | TorchDataset | DataLoader


def as_split(data: SplitLike) -> Split:
    """Return `data` if it is a split, and otherwise `Split.of(data)`."""
    return data if isinstance(data, Split) else Split.of(data)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A data set with its training, validation and test splits."""

    format: str
    """The name of the file format that it was read from."""
    domain: Domain
    """The shape, bounds and units of its inputs."""
    class_names: Sequence[str]
    """The name of each class, by class index."""
    train: Split
    """The training split, which excludes `validation`."""
    validation: Split
    """The validation split."""
    test: Split
    """The test split."""
    skipped: Mapping[str, int] = field(default_factory=dict)
    """The number of source samples that were excluded, by cause."""
    repaired: Mapping[str, int] = field(default_factory=dict)
    """The number of source samples that were repaired, by cause."""
    notes: Sequence[str] = ()
    """Messages from the reader, for `feint data info` and reports."""
    protocol: str | None = None
    """The protocol in effect, also when it is the default. None for formats that have no protocols."""
    joint_names: Sequence[str] = ()
    """The joints in array order, for formats that name them."""

    def __len__(self) -> int:
        return len(self.train) + len(self.validation) + len(self.test)

    @property
    def classes(self) -> int:
        """The number of classes."""
        return len(self.class_names)
