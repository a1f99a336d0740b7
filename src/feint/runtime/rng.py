"""Random number generators keyed by seed, sample and step, so that no result depends on batching or on a restart."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor


def derive_seed(*keys: object) -> int:
    """Hash a seed and any labels to an independent 63-bit seed. Each key needs a `repr` that is stable across runs."""
    return _hash_bytes(repr(keys).encode())


def make_generator(*keys: object, device: torch.device | str = "cpu") -> torch.Generator:
    """Return a generator on `device`, seeded with `derive_seed(*keys)`."""
    return torch.Generator(device).manual_seed(derive_seed(*keys))


@contextmanager
def fork_seeded_rng(*keys: object) -> Iterator[None]:
    """Seed PyTorch's global generators for a block (initialization, dropout), then restore the caller's states.

    This covers the CPU and, once CUDA is initialized, every GPU. It never initializes CUDA, so move a module to its
    device before entering the block.
    """
    seed = derive_seed(*keys)
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(devices, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        if devices:
            torch.cuda.manual_seed_all(seed)
        yield


def hash_samples(x: Tensor) -> list[int]:
    """Return a 63-bit hash of the values of each sample of `x`, for use as the keys of a `PerSampleRNG`."""
    return [_hash_bytes(sample.tobytes()) for sample in x.detach().cpu().numpy()]


def _hash_bytes(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8]) >> 1


class PerSampleRNG:
    """One random number generator per sample, so that a sample's random values do not depend on its batch.

    Each `sample_*` method advances the generators, and returns an (N, *shape) tensor, where N is `len(keys)`.

    Args:
        seed: The seed common to all samples.
        keys: A non-negative integer that identifies each sample, such as those from `hash_samples`.
        device: The device of the returned tensors.
    """

    def __init__(self, seed: int, keys: Sequence[int], device: torch.device | str = "cpu") -> None:
        self.seed, self.keys, self.device = seed, keys, device

    def __len__(self) -> int:
        return len(self.keys)

    def fold_in(self, *labels: object) -> Self:
        """Return an independent RNG keyed by `labels`, such as a step index. This RNG does not advance."""
        return type(self)(derive_seed(self.seed, *labels), self.keys, self.device)

    def sample_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """Sample float32 values uniformly between `low` and `high`."""
        return low + (high - low) * self._stack_samples(lambda generator: generator.random(shape, np.float32))

    def sample_normal(self, *shape: int) -> Tensor:
        """Sample float32 values from the standard normal distribution."""
        return self._stack_samples(lambda generator: generator.standard_normal(shape, np.float32))

    def sample_integers(self, count: int, *shape: int) -> Tensor:
        """Sample int64 values uniformly from 0 to `count` - 1."""
        return self._stack_samples(lambda generator: generator.integers(count, size=shape))

    def sample_bernoulli(self, probability: float, *shape: int) -> Tensor:
        """Sample booleans that are True with `probability`."""
        return self.sample_uniform(0, 1, *shape) < probability

    def sample_signs(self, *shape: int) -> Tensor:
        """Sample float32 values of -1 or 1, with equal probability."""
        return self.sample_bernoulli(0.5, *shape) * 2.0 - 1.0

    @cached_property
    def _generators(self) -> list[np.random.Generator]:
        return [np.random.default_rng([self.seed % 2**63, key]) for key in self.keys]

    def _stack_samples(self, sample_values: Callable[[np.random.Generator], np.ndarray]) -> Tensor:
        values = torch.from_numpy(np.stack([sample_values(generator) for generator in self._generators]))
        return values.to(self.device, non_blocking=True)
