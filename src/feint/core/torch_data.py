"""Reading samples from a torch `Dataset` or `DataLoader`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, RandomSampler, Subset, default_collate
from torch.utils.data import Dataset as TorchDataset

from feint.errors import FeintError
from feint.storage.hashing import hash_json
from feint.storage.tensors import hash_tensors

CHUNK_SIZE = 64
INPUT_KEYS = ("x", "input", "inputs", "image", "pixel_values", "keypoint")
LABEL_KEYS = ("y", "label", "labels", "target")


@dataclass(frozen=True, eq=False)
class TorchDatasetStore:
    """An `InputStore` that reads the items `indices` of a map-style data set on demand."""

    dataset: Any
    indices: Sequence[int]
    collate: Callable[[list[Any]], Any]

    def __len__(self) -> int:
        return len(self.indices)

    def read_batch(self, rows: np.ndarray) -> tuple[Tensor, Tensor | None]:
        """Return the inputs at the indices `rows`, and their labels if the items have any."""
        items = [self.dataset[self.indices[row]] for row in rows]
        try:
            batch = self.collate(items)
        except (TypeError, RuntimeError) as error:
            raise FeintError(f"Expected the data set's items to be tensors or arrays of one shape: {error}") from error
        x, y = _unpack_batch(batch)
        if len(x) != len(rows):
            raise FeintError(f"Expected 'collate_fn' to return one input for each of {len(rows)} items, got {len(x)}.")
        return x, y

    def read_rows(self, rows: np.ndarray) -> Tensor:
        return self.read_batch(rows)[0] if len(rows) else self.read_batch(np.arange(1))[0][:0]

    def hash_rows(self, rows: np.ndarray) -> str:
        # Only the values identify the inputs: a data set's files and transforms can change without its attributes.
        return hash_json([hash_tensors({"x": self.read_rows(chunk)}) for chunk in _split_rows(rows)])

    def read_labels(self) -> Tensor | None:
        """Return all labels, or None if items have none. Reads every item, unless the data set lists its labels."""
        rows = np.arange(len(self))
        probe_rows = rows[:: max(len(rows) // 4, 1)]
        if (probed := self.read_batch(probe_rows)[1]) is None:
            return None
        listed = _get_listed_labels(self.dataset) if self.collate is default_collate else None
        if listed is not None and torch.equal((listed := listed[list(self.indices)])[probe_rows], probed):
            return listed
        return _concatenate_labels([self.read_batch(chunk)[1] for chunk in _split_rows(rows)])


def open_torch_data(data: object, reads_labels: bool) -> tuple[TorchDatasetStore | Tensor, Tensor | None]:
    """Return the inputs of a torch `Dataset` or `DataLoader`, and their (N,) labels or None.

    A loader contributes its `collate_fn` and the set of samples that it draws. Its shuffling is ignored.

    Args:
        data: The data set or loader.
        reads_labels: Whether the caller needs the labels, which can take a pass over a map-style data set.

    Returns:
        A store for map-style data, or else the (N, *shape) inputs; and the labels.

    Raises:
        FeintError: If `data` has another type, is empty, or has items that are not inputs with optional labels.
    """
    if not isinstance(data, TorchDataset | DataLoader):
        raise FeintError(
            "Expected a feint.Split, such as data.train, or a tensor, a torch Dataset or a DataLoader, "
            f"got {type(data).__name__}."
        )
    loader = data if isinstance(data, DataLoader) else DataLoader(data, CHUNK_SIZE)
    if isinstance(loader.dataset, IterableDataset) or loader.batch_sampler is None:
        with torch.random.fork_rng(()):  # a loader draws a seed from the global RNG
            if batches := [_unpack_batch(batch) for batch in loader]:
                return torch.cat([x for x, _ in batches]), _concatenate_labels([y for _, y in batches])
    elif indices := _list_indices(loader):
        store = TorchDatasetStore(loader.dataset, indices, loader.collate_fn)
        return store, store.read_labels() if reads_labels else None
    raise FeintError(f"Expected the {type(data).__name__} to have at least 1 sample, got 0.")


def _list_indices(loader: DataLoader) -> list[int]:
    batch_sampler: Any = loader.batch_sampler
    if type(batch_sampler) is not BatchSampler:
        return sorted(int(index) for batch in batch_sampler for index in batch)
    sampler: Any = batch_sampler.sampler  # includes the samples that `drop_last` omits
    if isinstance(sampler, RandomSampler) and not sampler.replacement and len(sampler) == len(sampler.data_source):
        return list(range(len(sampler)))
    return sorted(map(int, sampler))


def _get_listed_labels(dataset: Any) -> Tensor | None:
    """Return the `targets` of a data set in torchvision's convention, if it returns them untransformed."""
    if isinstance(dataset, Subset):
        labels = _get_listed_labels(dataset.dataset)
        return None if labels is None else labels[list(dataset.indices)]
    if getattr(dataset, "target_transform", True) is not None or not hasattr(dataset, "targets"):
        return None
    targets = np.asarray(dataset.targets)
    return torch.tensor(targets).long() if targets.shape == (len(dataset),) and targets.dtype.kind in "iu" else None


def _split_rows(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + CHUNK_SIZE] for start in range(0, len(rows), CHUNK_SIZE))


def _concatenate_labels(batches: list[Tensor | None]) -> Tensor | None:
    labeled = [labels for labels in batches if labels is not None]
    return torch.cat(labeled) if labeled else None


def _unpack_batch(batch: Any) -> tuple[Tensor, Tensor | None]:
    """Return the float32 inputs of a collated batch, and its (N,) labels or None."""
    x, y = batch, None
    if isinstance(batch, Mapping):
        x, y = (next((batch[key] for key in keys if key in batch), None) for keys in (INPUT_KEYS, LABEL_KEYS))
    elif isinstance(batch, Sequence) and batch:
        x, y = batch[0], batch[1] if len(batch) > 1 else None
    if not isinstance(x, Tensor) or not x.is_floating_point():
        raise FeintError(
            "Expected each item to be a floating-point input, an (input, label) pair, or a dict with one of the keys "
            f"{', '.join(INPUT_KEYS)}; got an input of type {getattr(x, 'dtype', type(x).__name__)}."
        )
    if y is not None and (not isinstance(y, Tensor) or y.numel() != len(x) or (y != y.long()).any()):
        actual = f"{y.dtype} of shape {tuple(y.shape)}" if isinstance(y, Tensor) else type(y).__name__
        raise FeintError(f"Expected one class index for each of the {len(x)} inputs of a batch, got {actual}.")
    return x.detach().float().cpu(), None if y is None else y.long().flatten().cpu()
