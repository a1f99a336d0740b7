"""Prepared clips as a data set, read from the cache on demand."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from feint.core.dataset import VALIDATION_FRACTION, Dataset, Split
from feint.skeleton.cache import PreparedClips
from feint.skeleton.domain import SkeletonDomain
from feint.storage.cache_entries import Lease
from feint.storage.hashing import hash_json


@dataclass(frozen=True)
class CachedClips:
    """An input store backed by a file of float32 clips, each of shape (channels, frames, joints, persons).

    Attributes:
        path: The file.
        shape: The shape of the clips that `read_rows` returns.
        digest: The hash of the file.
        lease: Prevents the file's deletion.
        frame_counts: The stored length of each raw clip, which is padded when it is read. None for prepared clips.
        image_sizes: The (width, height) of each clip's video, or None where it is unknown. Pixel coordinates were
            multiplied by the domain's `image_size` over this size. None if no clip has a size.
    """

    path: Path
    shape: tuple[int, ...]
    digest: str
    lease: Lease | None = field(default=None, compare=False, repr=False)
    frame_counts: Sequence[int] | None = field(default=None, repr=False)
    image_sizes: Sequence[Sequence[int] | None] | None = field(default=None, repr=False)

    @cached_property
    def _frame_offsets(self) -> np.ndarray:
        return np.cumsum([0, *(self.frame_counts or ())])

    def read_rows(self, rows: np.ndarray) -> Tensor:
        # Remapped for each read, so that pages do not accumulate in the process.
        values = np.memmap(self.path, np.float32, "r")
        if self.frame_counts is None:
            return torch.from_numpy(np.array(values.reshape(-1, *self.shape)[rows]))
        clips = np.zeros((len(rows), *self.shape), np.float32)
        for clip, row in zip(clips, rows, strict=True):
            start, stop = self._frame_offsets[row : row + 2] * clip[:, 0].size
            clip[:, : self.frame_counts[row]] = values[start:stop].reshape(len(clip), -1, *self.shape[2:])
        return torch.from_numpy(clips)

    def hash_rows(self, rows: np.ndarray) -> str:
        padding = [] if self.frame_counts is None else [self.shape, self.frame_counts]
        return hash_json(self.digest, rows.tolist(), *padding)


def make_dataset(format_name: str, clips: PreparedClips) -> Dataset:
    """Split cached clips into train, validation and test sets. Validation is stratified from the training clips."""
    clips_path, index, lease = clips
    domain, labels, is_test = SkeletonDomain(**index["domain"]), np.array(index["labels"]), np.array(index["is_test"])
    store = CachedClips(clips_path, domain.shape, index["digest"], lease, index["frame_counts"], index["image_sizes"])
    all_clips = Split(store, np.arange(len(labels)), labels, index["names"])
    (train, validation), test = all_clips[~is_test].split_stratified(VALIDATION_FRACTION), all_clips[is_test]
    metadata = index["remarks"] | {"protocol": index["protocol"], "joint_names": index["joint_names"]}
    return Dataset(format_name, domain, index["class_names"], train, validation, test, **metadata)
