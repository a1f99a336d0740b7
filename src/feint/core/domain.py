"""The interface through which attacks query an input type without testing its class."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from feint.config import Config
from feint.core.budget import Bounds, Budget
from feint.errors import FeintError
from feint.runtime.rng import PerSampleRNG

ChannelOrder = Literal["rgb", "bgr"]


class Domain(Config):
    """An input type: its shape, bounds, perturbation mask, transforms and statistics.

    A subclass must implement `shape`, `get_input_statistics`, `measure_distortion`, `draw_example` and
    `draw_perturbation`. The random transforms `augment_inputs`, `diversify_inputs` and `rotate_right_angle` raise
    `FeintError` until they are overridden, and only the methods that call them need them. Everything else has a
    neutral default.

    Fields are stored in files and hashed into model fingerprints, so declare capabilities as properties.
    Unless stated otherwise, tensors are batches of shape (N, *shape).
    """

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of one input."""

    @abstractmethod
    def get_input_statistics(self) -> tuple[Tensor, Tensor]:
        """Return the mean and the standard deviation of each input element, both of shape (1, *shape)."""

    @abstractmethod
    def measure_distortion(self, clean: Tensor, adversarial: Tensor) -> dict[str, Tensor]:
        """Return perceptibility metrics, each of shape (N,), keyed by the name of their result column."""

    @abstractmethod
    def draw_example(self, clean: Tensor, adversarial: Tensor) -> bytes:
        """Return a PNG or GIF image of one clean input, without a batch axis, beside its adversarial example."""

    @abstractmethod
    def draw_perturbation(self, delta: Tensor) -> bytes:
        """Return a PNG image of one perturbation, without a batch axis, stretched to the full color range."""

    # Valid inputs and perturbations

    @property
    def bounds(self) -> Bounds:
        """The (minimum, maximum) of every input element, or None if inputs are unbounded."""
        return None

    def get_perturbation_mask(self, x: Tensor, include_absent: bool = False, include_pinned: bool = False) -> Tensor:
        """Return the boolean mask, shaped like `x`, of the elements in which a real input could differ from `x`.

        Args:
            x: A batch of clean inputs.
            include_absent: Also include absent persons.
            include_pinned: Also include joints that centering sets to 0, in the frames where their person is present.
        """
        return torch.ones_like(x, dtype=torch.bool)

    def count_subjects(self, mask: Tensor) -> Tensor:
        """Return, for each sample's perturbation mask, the number of subjects that a model must process."""
        return mask.new_ones(len(mask), dtype=torch.long)

    def count_budget_elements(self, mask: Tensor) -> Tensor | int:
        """Return the number of elements that share a budget: one for all samples, or (N,) from the mask of each."""
        return mask.shape[1:].numel()

    def find_universal_shape(self, batches: Iterable[Tensor]) -> tuple[int, ...]:
        """Return the size, along each axis, of the leading block of an input that a universal perturbation covers.

        Args:
            batches: The training inputs, which are read lazily; empty for a data-free method.
        """
        return self.shape

    def describe_inputs(self) -> dict[str, Any]:
        """Return what `feint data info` prints about the inputs besides their shape, as JSON values."""
        return {}

    @property
    def budget_unit(self) -> str | None:
        """The unit that reports print after a budget; None for no unit."""
        return None

    def check_fixed_elements(self, clean: Tensor, adversarial: Tensor, source: object) -> None:
        """Raise a `FeintError` that names `source` if `adversarial` changes an element that no attack may change."""

    def apply_perturbation(self, x: Tensor, delta: Tensor) -> Tensor:
        """Return `x + delta`, clipped to `bounds` or, without bounds, restricted to the perturbation mask."""
        return x + delta * self.get_perturbation_mask(x) if self.bounds is None else (x + delta).clamp(*self.bounds)

    def check_inputs(self, x: Tensor) -> None:
        """Raise `FeintError` unless `x` is a finite float32 batch of an accepted shape."""
        if not isinstance(x, Tensor) or x.dtype != torch.float32:
            raise FeintError(f"Expected inputs to be a float32 tensor, got {getattr(x, 'dtype', type(x).__name__)}.")
        if not self.accepts_shape(tuple(x.shape[1:])):
            raise FeintError(f"Expected inputs of shape (N, {', '.join(map(str, self.shape))}), got {tuple(x.shape)}.")
        if x.numel() and not bool(torch.stack(x.aminmax()).isfinite().all()):
            raise FeintError("Expected finite inputs, got NaN or infinite values.")

    def accepts_shape(self, shape: tuple[int, ...]) -> bool:
        """Return whether a model of this domain accepts an input of `shape`, which has no batch axis."""
        return shape == self.shape

    def resize_inputs(self, x: Tensor) -> Tensor:
        """Resize inputs of any accepted shape to `shape`, differentiably."""
        return x

    def check_budget(self, budget: Budget) -> None:
        """Raise `FeintError` if `budget` is certainly in the wrong unit."""

    # Compatibility between domains

    def describe_mismatch(self, other: "Domain") -> str | None:
        """Return why a model of this domain cannot read inputs of `other`, or None if it can."""
        return None if self.accepts_shape(other.shape) else f"it expects shape {self.shape}, got {other.shape}"

    def get_unit_factor(self, other: "Domain") -> float:
        """Return the factor that converts inputs of `other` to this domain's unit; 1 if either states none."""
        return 1.0

    def scale_inputs(self, x: Tensor, factor: float) -> Tensor:
        """Return `x` with the elements that have the domain's unit multiplied by `factor`."""
        return x * factor

    def convert_unit(self, other: "Domain") -> "Domain":
        """Return this domain in the unit of `other`."""
        return self

    def list_unit_mismatches(self) -> dict[str, float]:
        """Map the description of each common unit mismatch to the input factor that corrects it."""
        return {}

    @property
    def has_color_channels(self) -> bool:
        """Whether the channels are colors, so that a published array may have another channel order."""
        return False

    def convert_published_array(
        self, array: Tensor, path: Path, channel_order: ChannelOrder
    ) -> tuple[Tensor, "Domain", list[str]]:
        """Interpret a bare array, which has no metadata, as a universal perturbation.

        Args:
            array: The finite float32 contents of the file.
            path: Location of the file, for messages.
            channel_order: The array's channel order. Always "rgb" unless `has_color_channels`.

        Returns:
            The perturbation without a batch axis, the domain of that shape, and notes on any assumptions.

        Raises:
            FeintError: If the array has the wrong shape or an ambiguous unit.
        """
        if array.shape not in (self.shape, (1, *self.shape)):
            raise FeintError(f"{path} has shape {tuple(array.shape)}, expected the model's input shape {self.shape}.")
        return array.reshape(self.shape), self, []

    # Random transforms

    def augment_inputs(self, x: Tensor, rng: PerSampleRNG) -> Tensor:
        """Apply a mild, differentiable, label-preserving random augmentation."""
        raise self._make_missing_transform_error("augment_inputs")

    def diversify_inputs(self, x: Tensor, rng: PerSampleRNG) -> Tensor:
        """Apply DIM's differentiable random transform."""
        raise self._make_missing_transform_error("diversify_inputs")

    def rotate_right_angle(self, x: Tensor, rng: PerSampleRNG) -> Tensor:
        """Rotate each input by 90, 180 or 270 degrees, at random."""
        raise self._make_missing_transform_error("rotate_right_angle")

    def jitter_inputs(self, x: Tensor) -> Tensor:
        """Flip and translate inputs without interpolation, using the global RNG. The default is the identity."""
        return x

    def _make_missing_transform_error(self, method_name: str) -> FeintError:
        return FeintError(f"This method requires {type(self).__name__}.{method_name}, which is not implemented.")

    # Priors on perturbations that transfer between models

    @property
    def shift_axes(self) -> tuple[int, ...]:
        """The axes of a batch along which a pattern has the same meaning at any offset, such as time."""
        return ()

    @property
    def has_spatial_grid(self) -> bool:
        """Whether inputs are dense 2-D grids, on which models compute local texture features."""
        return False

    def tile_perturbation(self, delta: Tensor, tile_count: int) -> Tensor:
        """Project a perturbation onto spatially periodic patterns. The default is the identity.

        Args:
            delta: A perturbation or its gradient, of shape (1, *shape).
            tile_count: The number of periods along each spatial axis.
        """
        return delta

    def filter_gradient(
        self, gradient: Tensor, mask: Tensor, cycles: float | None = None, joint_mean_weight: float | None = None
    ) -> Tensor:
        """Emphasize the components of `gradient` that transfer between models. The default is the identity.

        Args:
            gradient: A batch of gradients or ascent directions.
            mask: The perturbation mask, of the same shape.
            cycles: The center of the temporal pass band, in cycles per sample; None for the domain's default.
            joint_mean_weight: The weight of the mean over joints; None for the domain's default.
        """
        return gradient

    def make_motion_filters(self, clean: Tensor) -> list[Callable[[Tensor], Tensor]]:
        """Return TASAR's motion gradient filter of each order; none if inputs have no time axis."""
        return []

    # The 2-D view, for generators and synthetic inputs

    @property
    def nchw_stride(self) -> tuple[int, int]:
        """The downsampling stride for the height and width of `to_nchw`: 2 if neighbors are correlated, else 1."""
        return 1, 1

    def to_nchw(self, x: Tensor) -> Tensor:
        """View inputs as (N, channels, height, width). Override this unless `shape` already has three axes."""
        return x

    def from_nchw(self, nchw: Tensor) -> Tensor:
        """Invert `to_nchw`."""
        return nchw
