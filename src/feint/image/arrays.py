"""Images in NumPy arrays, read on demand."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from feint.errors import FeintError, wrap_read_errors
from feint.image.codec import resize_image
from feint.image.domain import RANGE_TOLERANCE

MIN_BYTE_RANGE_MAXIMUM = 32  # a smaller maximum could also come from a normalization


@dataclass(frozen=True)
class ImageArray:
    """An `.npy` file, or the array `key` of an `.npz`, whose values range from 0 to `white_level`."""

    path: Path
    key: str | None
    is_channels_first: bool
    white_level: float = 1.0

    def load_pixels(self) -> np.ndarray:
        """Return an (N, height, width, channels) view of the array."""
        with wrap_read_errors(self.path, "an array of images"):
            if self.key is None:  # remapped for each read, so that pages do not accumulate in the process
                pixels: np.ndarray = np.load(self.path, mmap_mode="r")
            else:
                pixels = _load_archive_member(self.path, self.key, self.path.stat().st_ctime_ns)
        if pixels.ndim == 3:
            return pixels[..., None]
        return np.moveaxis(pixels, 1, 3) if self.is_channels_first else pixels

    def infer_white_level(self, source: object) -> int:
        """Return 1 or 255; raise a `FeintError` that names `source` if the values do not determine which."""
        pixels = self.load_pixels()
        low, high = float(pixels.min()), float(pixels.max())
        if pixels.dtype == np.uint8 and high != 1:
            return 255
        if pixels.dtype.kind == "f" and low >= -RANGE_TOLERANCE and high <= 1 + RANGE_TOLERANCE:
            return 1
        if low >= 0 and MIN_BYTE_RANGE_MAXIMUM <= high <= 255:
            return 255
        raise FeintError(
            f"The range of {source} is ambiguous: it has {pixels.dtype} values from {low:.4g} to {high:.4g}; expected "
            "floats in [0, 1] or values from 0 to 255. Undo any normalization, and put it inside the model."
        )


@functools.lru_cache(maxsize=3)
def _load_archive_member(path: Path, key: str, ctime_ns: int) -> np.ndarray:
    """Keep the splits of one archive in memory, since a zip member cannot be memory-mapped."""
    with np.load(path) as archive:
        return np.asarray(archive[key])


@dataclass(frozen=True, eq=False)
class ImageArrayStore:
    """An input store that converts the rows of consecutive arrays to (N, 3, size, size) tensors in [0, 1]."""

    arrays: Sequence[ImageArray]
    size: int

    def read_rows(self, rows: np.ndarray) -> Tensor:
        images, start = np.empty((len(rows), self.size, self.size, 3), np.float32), 0
        for array in self.arrays:
            pixels = array.load_pixels()
            for index in np.flatnonzero((rows >= start) & (rows < start + len(pixels))):
                images[index] = self._resize_image(pixels[rows[index] - start]) / np.float32(array.white_level)
            start += len(pixels)
        return torch.from_numpy(images).permute(0, 3, 1, 2).contiguous().clamp_(0, 1)

    def hash_rows(self, rows: np.ndarray) -> str:
        digest = hashlib.sha256()
        for start in range(0, len(rows), 64):
            digest.update(self.read_rows(rows[start : start + 64]).numpy().data)
        return digest.hexdigest()[:32]

    def _resize_image(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.shape[:2] == (self.size, self.size):
            return pixels.astype(np.float32)
        planes = np.moveaxis(pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32), 2, 0)
        return np.stack([resize_image(Image.fromarray(plane), self.size) for plane in planes], 2)
