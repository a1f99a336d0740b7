"""Conversion of tensors to image files, shared by the drawing methods of the domains."""

import io

from PIL import Image
from torch import Tensor


def stretch_contrast(delta: Tensor) -> Tensor:
    """Map a perturbation linearly to [0, 1], with zero at 0.5."""
    return 0.5 + delta / delta.abs().max().clamp_min(1e-12) / 2


def encode_png(image: Tensor) -> bytes:
    """Encode a (3, height, width) image in [0, 1] as an 8-bit PNG file."""
    buffer = io.BytesIO()
    Image.fromarray((255 * image.clamp(0, 1)).round().byte().permute(1, 2, 0).numpy()).save(buffer, "PNG")
    return buffer.getvalue()
