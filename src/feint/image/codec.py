"""Decoding image files on demand."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from feint import limits
from feint.errors import FeintError, wrap_read_errors
from feint.storage.hashing import hash_file, hash_json

CROP_FRACTION = 0.875
DECODERS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # not EPS, which Pillow passes to Ghostscript


@dataclass(frozen=True, eq=False)
class ImageFileStore:
    """An input store that decodes image files to (N, 3, size, size) tensors in [0, 1]."""

    paths: Sequence[str]
    size: int

    def read_rows(self, rows: np.ndarray) -> Tensor:
        pixels = np.empty((len(rows), self.size, self.size, 3), np.uint8)
        with ThreadPoolExecutor(torch.get_num_threads()) as executor:
            for index, image in enumerate(executor.map(lambda row: decode_image(self.paths[row], self.size), rows)):
                pixels[index] = image
        return torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 255

    def hash_rows(self, rows: np.ndarray) -> str:
        return hash_json(self.size, [hash_file(self.paths[row]) for row in rows])


def decode_image(path: str, size: int) -> np.ndarray:
    """Resize and center-crop an image, as in ImageNet evaluation. A `size` x `size` image is not resampled.

    Returns:
        RGB pixels of shape (size, size, 3), as uint8.

    Raises:
        FeintError: If the file is corrupt or exceeds the pixel limit.
    """
    with wrap_read_errors(path, "an image"), Image.open(path, formats=DECODERS) as encoded:
        limits.check_limit(limits.MAX_IMAGE_PIXELS, encoded.width * encoded.height, "pixels", path)
        image = ImageOps.exif_transpose(encoded)
        if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
            image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
        image = image.convert("RGB")
    return resize_image(image, size)


def resize_image(image: Image.Image, size: int) -> np.ndarray:
    """Return the pixels of the central crop at `size` x `size`, or of the entire image if it has that size."""
    if image.size == (size, size):
        return np.asarray(image)
    side = size * min(image.size) / round(size / CROP_FRACTION)
    left, top = ((length - side) // 2 for length in image.size)
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, (left, top, left + side, top + side)))


def read_shorter_side(path: Path) -> int | None:
    """Return the length of an image's shorter side, from its header; None if it cannot be read."""
    with suppress(FeintError), wrap_read_errors(path, "an image"), Image.open(path, formats=DECODERS) as image:
        return min(image.size)
    return None
