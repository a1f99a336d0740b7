"""Batch samplers. A batch depends only on the seed and the step, so a resumed fit reads the same inputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor

from feint.core.dataset import UNLABELED, Split
from feint.core.domain import Domain
from feint.errors import FeintError
from feint.runtime.rng import PerSampleRNG, derive_seed

MAX_PRELOAD_BYTES = 2**29


@dataclass(frozen=True)
class Batch:
    """The clean inputs of one step. It supports `len` and indexing."""

    x: Tensor
    """The inputs, of shape (N, *domain.shape)."""
    labels: Tensor
    """The (N,) class indices; `UNLABELED` for synthetic or unlabeled inputs."""
    rows: Tensor | None = None
    """The (N,) row indices in the data set, if the inputs are real and unmodified. They are the cache keys."""

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: slice | Tensor) -> Self:
        return type(self)(self.x[index], self.labels[index], None if self.rows is None else self.rows[index])

    def to(self, device: torch.device) -> Self:
        """Return the batch with its inputs and labels on `device`."""
        return replace(self, x=self.x.to(device), labels=self.labels.to(device, non_blocking=True))


class PreloadedStore:
    """The inputs of a small split, decoded once and stored on the model's device."""

    def __init__(self, data: Split, device: torch.device) -> None:
        self.rows, positions = np.unique(data.rows, return_index=True)
        self.x, self.hash_rows = data[positions].map_batches(lambda x: x.to(device)), data.inputs.hash_rows

    def read_rows(self, rows: np.ndarray) -> Tensor:
        """Return the inputs at the data set's row indices `rows`."""
        return self.x[torch.from_numpy(self.rows.searchsorted(rows)).to(self.x.device, non_blocking=True)]


def preload_split(data: Split, device: torch.device) -> Split:
    """Return `data` with its inputs on `device` if they fit in `MAX_PRELOAD_BYTES`, and otherwise unchanged."""
    if len(data) * data[:1].x.nbytes > MAX_PRELOAD_BYTES:
        return data
    return replace(data, inputs=PreloadedStore(data, device))


class BatchSampler(Protocol):
    """A deterministic function from a step index and a batch size to a batch. It runs in a prefetch thread."""

    def __call__(self, step: int, size: int) -> Batch: ...


def make_data_sampler(data: Split | None, seed: int, description: str = "training samples") -> BatchSampler:
    """Return a sampler that reshuffles `data` in each epoch. A batch may span several epochs.

    Args:
        data: The split to sample from.
        seed: The seed of the sample order.
        description: What the error message calls the samples.

    Raises:
        FeintError: If `data` is None or empty.
    """
    if data is None or not len(data):
        raise FeintError(f"This method needs {description}: expected at least 1, got 0.")
    sample_count = len(data)

    @lru_cache(maxsize=2)
    def get_epoch_order(epoch: int) -> np.ndarray:
        return np.random.default_rng(derive_seed(seed, "order", epoch)).permutation(sample_count)

    def sample_batch(step: int, size: int) -> Batch:
        positions = range(step * size, (step + 1) * size)
        samples = data[np.array([get_epoch_order(i // sample_count)[i % sample_count] for i in positions])]
        return Batch(samples.x, samples.y, torch.tensor(samples.rows))

    return sample_batch


def make_prior_sampler(
    prior: Callable[[Domain, PerSampleRNG], Tensor], domain: Domain, seed: int, device: torch.device | str = "cpu"
) -> BatchSampler:
    """Return a sampler of unlabeled synthetic inputs from `prior`, such as a function of `feint.universal.priors`."""
    return lambda step, size: Batch(
        prior(domain, PerSampleRNG(derive_seed(seed, "prior", step), range(size), device)),
        torch.full((size,), UNLABELED),
    )


def make_augmented_sampler(sampler: BatchSampler, domain: Domain, seed: int) -> BatchSampler:
    """Return a sampler that applies `domain.augment_inputs` to the batches of `sampler`."""

    def sample_batch(step: int, size: int) -> Batch:
        batch = sampler(step, size)
        rng = PerSampleRNG(derive_seed(seed, "augment", step), range(size), batch.x.device)
        return Batch(domain.augment_inputs(batch.x, rng), batch.labels)

    return sample_batch


def concatenate_samplers(first: BatchSampler, second: BatchSampler) -> BatchSampler:
    """Return a sampler that fills the first half of each batch from `first`, and the rest from `second`."""

    def sample_batch(step: int, size: int) -> Batch:
        halves = first(step, size // 2), second(step, size - size // 2)
        rows = [half.rows for half in halves if half.rows is not None]
        x, labels = torch.cat([half.x for half in halves]), torch.cat([half.labels for half in halves])
        return Batch(x, labels, torch.cat(rows) if len(rows) == 2 else None)

    return sample_batch
