"""The domain of RGB images."""

from pathlib import Path
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from feint.core.budget import Bounds, Budget, Linf
from feint.core.domain import ChannelOrder, Domain
from feint.core.drawing import encode_png, stretch_contrast
from feint.errors import FeintError
from feint.image import transforms
from feint.image.published import convert_image_array
from feint.runtime.rng import PerSampleRNG

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (52 / 255, 58 / 255, 62 / 255)
MIN_SIZE = 4
RANGE_TOLERANCE = 1e-5


class ImageDomain(Domain):
    """RGB images of shape (3, size, size), in [0, 1]. A model of this domain resizes images of any other size."""

    display_name = "image"

    kind: Literal["image"] = "image"
    """The registry name of the domain, which identifies it in stored files."""
    size: int = Field(default=224, ge=MIN_SIZE, le=4096)
    """The height and width, in pixels."""

    @property
    def shape(self) -> tuple[int, ...]:
        return 3, self.size, self.size

    @property
    def axis_letters(self) -> str:
        return "CHW"

    def get_input_statistics(self) -> tuple[Tensor, Tensor]:
        mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD])[:, None, :, None, None]
        return mean.expand(1, *self.shape).clone(), std.expand(1, *self.shape).clone()

    def measure_distortion(self, clean: Tensor, adversarial: Tensor) -> dict[str, Tensor]:
        return {"rms_change_levels": 255 * (adversarial - clean).square().flatten(1).mean(1).sqrt()}

    def draw_example(self, clean: Tensor, adversarial: Tensor) -> bytes:
        return encode_png(torch.cat([clean, adversarial, stretch_contrast(adversarial - clean)], dim=2))

    def draw_perturbation(self, delta: Tensor) -> bytes:
        return encode_png(stretch_contrast(delta))

    @property
    def bounds(self) -> Bounds:
        return 0.0, 1.0

    def check_inputs(self, x: Tensor) -> None:
        super().check_inputs(x)
        if x.numel() and (x.min() < -RANGE_TOLERANCE or x.max() > 1 + RANGE_TOLERANCE):
            hint = "Divide them by 255." if x.max() > 20 else "Undo the normalisation, and put it inside the model."
            raise FeintError(f"Expected image values in [0, 1], got {x.min():.3g} to {x.max():.3g}. {hint}")

    def accepts_shape(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == 3 and shape[0] == 3

    def resize_inputs(self, x: Tensor) -> Tensor:
        return x if x.shape[1:] == self.shape else F.interpolate(x, self.shape[1:], mode="bilinear", antialias=True)

    def check_budget(self, budget: Budget) -> None:
        if isinstance(budget, Linf) and budget.eps >= 1:
            raise FeintError(
                f"Expected eps below 1, since image values are in [0, 1], got {budget.eps:g}. Type {budget.eps:g}/255."
            )

    @property
    def has_color_channels(self) -> bool:
        return True

    def convert_published_array(
        self, array: Tensor, path: Path, channel_order: ChannelOrder
    ) -> tuple[Tensor, Domain, list[str]]:
        delta, notes = convert_image_array(array, path, channel_order)
        return delta, ImageDomain(size=delta.shape[-1]), notes

    def augment_inputs(self, x: Tensor, rng: PerSampleRNG) -> Tensor:
        return transforms.augment_images(x, rng)

    def diversify_inputs(self, x: Tensor, rng: PerSampleRNG) -> Tensor:
        return transforms.diversify_images(x, rng)

    def rotate_right_angle(self, x: Tensor, rng: PerSampleRNG) -> Tensor:
        return transforms.rotate_right_angle(x, rng)

    def jitter_inputs(self, x: Tensor) -> Tensor:
        return transforms.jitter_images(x)

    @property
    def shift_axes(self) -> tuple[int, ...]:
        return 2, 3

    @property
    def has_spatial_grid(self) -> bool:
        return True

    def tile_perturbation(self, delta: Tensor, tile_count: int) -> Tensor:
        return transforms.average_tiles(delta, tile_count)

    @property
    def nchw_stride(self) -> tuple[int, int]:
        return 2, 2
