"""The layout, unit and channel order of published image perturbations, which are arrays without metadata."""

from pathlib import Path

from torch import Tensor

from feint.core.domain import ChannelOrder
from feint.errors import FeintError

AMBIGUOUS_MAGNITUDES = 0.9, 1.001  # one level in 0 to 255 units, or a generator's unscaled output
MAX_USUAL_MAGNITUDE = 32.5 / 255


def convert_image_array(array: Tensor, path: Path, channel_order: ChannelOrder) -> tuple[Tensor, list[str]]:
    """Convert a published array to an RGB perturbation in [0, 1] units.

    Args:
        array: A square image, channels first or last, with an optional batch axis of 1.
        path: Location of the file, for messages.
        channel_order: The array's channel order.

    Returns:
        The (3, size, size) perturbation, and notes on the assumed unit and channel order.

    Raises:
        FeintError: If the array has another shape, or its magnitude does not determine its unit.
    """
    delta, notes = _convert_to_unit_range(_to_channels_first(array.squeeze(0), path), path)
    if channel_order == "bgr":
        return delta.flip(0), [*notes, f"{path.name} is read as BGR, and converted to RGB."]
    return delta, [
        *notes,
        f"{path.name} is assumed to be RGB. For a BGR array, such as FFF's and GD-UAP's published ones, "
        "set the channel order to 'bgr'.",
    ]


def _convert_to_unit_range(delta: Tensor, path: Path) -> tuple[Tensor, list[str]]:
    """Infer the units of an image array from its magnitude. Return it in [0, 1] units, with notes on the inference."""
    magnitude = float(delta.abs().max())
    if AMBIGUOUS_MAGNITUDES[0] <= magnitude <= AMBIGUOUS_MAGNITUDES[1]:
        raise FeintError(
            f"The units of {path} are ambiguous: its largest magnitude is {magnitude:.5g}, expected below "
            f"{AMBIGUOUS_MAGNITUDES[0]} ([0, 1] units) or above {AMBIGUOUS_MAGNITUDES[1]} (0 to 255 units). Multiply "
            "a generator's unscaled output, such as GAP's, by its budget; divide an array in 0 to 255 units by 255."
        )
    if magnitude > 1:
        return delta / 255, [f"{path.name} exceeds 1, so it is read in 0 to 255 units."]
    if magnitude > MAX_USUAL_MAGNITUDE:
        return delta, [
            f"{path.name} is read in [0, 1] units, which gives an unusually large budget of {255 * magnitude:.0f}/255. "
            "If it is in normalized units, multiply it by the model's input standard deviation."
        ]
    return delta, []


def _to_channels_first(array: Tensor, path: Path) -> Tensor:
    image = array.movedim(-1, 0) if array.ndim == 3 and len(array) != 3 else array
    if image.ndim != 3 or len(image) != 3 or image.shape[1] != image.shape[2]:
        raise FeintError(f"{path} has shape {tuple(array.shape)}, expected (3, size, size) or (size, size, 3).")
    return image
