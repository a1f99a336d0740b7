"""The axis order and the channels of keypoint arrays whose files do not state them.

An axis order is a string of N (clips), T (frames), M (persons), V (joints) and C (channels). N comes first, and M is
optional. If the order has one letter more than the array has axes, its final "VC" is one flattened axis.
"""

from collections.abc import Collection, Iterable
from itertools import permutations

import numpy as np

from feint import limits
from feint.errors import FeintError
from feint.skeleton.layout import LAYOUTS

CHANNEL_COUNTS = (2, 3, 4)
JOINT_COUNTS = {layout.joint_count for layout in LAYOUTS.values()}
COMMON_ORDERS = ("TVC", "CTV", "CTVM", "MTVC", "TMVC")
MAX_CONFIDENCE = 1.5  # heatmap scores can exceed 1 slightly
MIN_PIXEL_EXTENT = 20.0  # larger than coordinates in meters or in fractions of the image


def infer_axes(
    axes: str | None,
    shapes: Collection[tuple[int, ...]],
    source: object,
    *,
    has_clip_axis: bool = False,
    joint_count: int | None = None,
    default: str | None = None,
) -> tuple[str, int, int]:
    """Return the axis order, the joint count and the channel count that all `shapes` have in common.

    Of the orders that fit, those with at most 2 persons and then those in `COMMON_ORDERS` take precedence.

    Args:
        axes: The `axes` option, or None to infer the order.
        shapes: The shapes of the arrays. Their clip, frame and person counts may differ.
        source: Names the arrays in error messages.
        has_clip_axis: Whether the first axis is N. The result then starts with "N", which is optional in `axes`.
        joint_count: The joint count, if it is known. Otherwise it must be that of a named layout.
        default: The format's usual order, which applies whenever it fits.

    Raises:
        FeintError: If no order fits, or if several fit equally well.
    """
    prefix, example = "N" * has_clip_axis, next(iter(shapes))
    fits = find_fitting_orders(axes and axes.removeprefix(prefix), {s[len(prefix) :] for s in shapes}, joint_count)
    if not fits:
        joint_counts = {joint_count} if joint_count else JOINT_COUNTS
        expected = f"axes={axes}" if axes else f"the axes {prefix}T, V, C and optionally M in any order"
        other_shapes = [shape for shape in shapes if shape != example][:1]
        raise FeintError(
            f"{source} has shape {' and '.join(map(str, [example, *other_shapes]))}; expected {expected}, with T "
            f"frames, V joints ({', '.join(map(str, sorted(joint_counts)))}), C channels (2 to 4) and M persons."
        )
    if default is not None and (order := default.removeprefix(prefix)) in fits:
        return prefix + order, *fits[order][:2]
    ranks = {order: (sizes[2] > 2, order not in COMMON_ORDERS) for order, sizes in fits.items()}
    best = [order for order, rank in ranks.items() if rank == min(ranks.values())]
    swapped = [order.translate(str.maketrans("TV", "VT")) for order in best]
    candidates = list(dict.fromkeys(best + [order for order in swapped if order in fits]))
    if len(candidates) > 1:
        raise FeintError(
            f"{source} has shape {example}, which fits several axis orders. Set the data option `axes` to one of: "
            f"{', '.join(prefix + order for order in candidates)} (T frames, V joints, C channels, M persons)."
        )
    return prefix + best[0], *fits[best[0]][:2]


def find_fitting_orders(
    axes: str | None, shapes: set[tuple[int, ...]], joint_count: int | None
) -> dict[str, tuple[int, int, int]]:
    """Map each order that fits all clip `shapes` to its joint, channel and largest person counts; see `infer_axes`."""
    orders = [axes] if axes else ["".join(order) for letters in ("TVC", "TMVC") for order in permutations(letters)]
    joint_counts = {joint_count} if joint_count else JOINT_COUNTS
    return {order: sizes for order in orders if (sizes := _fit_order(order, shapes, joint_counts))}


def _fit_order(order: str, shapes: set[tuple[int, ...]], joint_counts: set[int]) -> tuple[int, int, int] | None:
    factors = {joints * channels: (joints, channels) for joints in joint_counts for channels in CHANNEL_COUNTS}
    point_shapes, person_count = set(), 1
    for shape in shapes:
        is_flattened = len(order) == len(shape) + 1 and order.endswith("VC") and shape[-1] in factors
        unflattened = (*shape[:-1], *factors[shape[-1]]) if is_flattened else shape
        if len(unflattened) != len(order):
            return None
        sizes = dict(zip(order, unflattened, strict=True))
        point_shapes.add((sizes["V"], sizes["C"]))
        person_count = max(person_count, sizes.get("M", 1))
    joints, channels = point_shapes.pop()
    is_valid = joints in joint_counts and channels in CHANNEL_COUNTS and person_count <= limits.MAX_BODIES
    return (joints, channels, person_count) if is_valid and not point_shapes else None


def to_motion(clip: np.ndarray, axes: str, channel_count: int) -> np.ndarray:
    """Convert one clip from the order `axes`, whose "N" is ignored, to (frames, persons, joints, channels)."""
    order = axes.removeprefix("N")
    if clip.ndim < len(order):
        clip = clip.reshape(*clip.shape[:-1], clip.shape[-1] // channel_count, channel_count)
    if "M" not in order:
        clip, order = clip[..., None], order + "M"
    return clip.transpose([order.index(axis) for axis in "TMVC"])


def infer_channels(
    channels: str | None, channel_count: int, motions: Iterable[np.ndarray], source: object, default: str | None = None
) -> str:
    """Return the meaning of the channels: "xy", "xyz", "xyc" or "xyzc", where c is a confidence or a visibility.

    A third channel is depth if it is out of a confidence's range, and a confidence if it is in that range while x and
    y are in pixels.

    Args:
        channels: The `channels` option, or None to infer it.
        channel_count: The size of the channel axis.
        motions: Arrays with the channels on the last axis. Consumed only if the values are needed.
        source: Names the arrays in error messages.
        default: The format's usual meaning of 3 channels, which applies if the values do not determine it.

    Raises:
        FeintError: If `channels` has another length than `channel_count`, or if the meaning is uncertain.
    """
    if channels is not None:
        if len(channels) != channel_count:
            raise FeintError(f"{source} has {channel_count} channels, but channels={channels} names {len(channels)}.")
        return channels
    if channel_count != 3:
        return "xy" if channel_count == 2 else "xyzc"
    extent, low, high = 0.0, 0.0, 0.0
    for motion in motions:
        points = motion[np.isfinite(motion).all(-1)].astype(float)
        values = points[points[:, 2] != -1, 2]  # some estimators give a missing joint the confidence -1
        extent = max(extent, np.abs(points[:, :2]).max(initial=0))
        low, high = min(low, values.min(initial=0)), max(high, values.max(initial=0))
        if low < -0.05:  # heatmap scores can be slightly negative
            return "xyz"
    is_in_pixels = extent > MIN_PIXEL_EXTENT
    if high > (100 if is_in_pixels else MAX_CONFIDENCE):  # beside pixels, it may be a percentage or COCO's flag 2
        return "xyz"
    if is_in_pixels and 0 < high <= MAX_CONFIDENCE:
        return "xyc"
    if default is not None:
        return default
    raise FeintError(
        f"The third channel of {source} has values from {low:.3g} to {high:.3g}, so it may be depth or a confidence. "
        "Set the data option `channels` to xyz or xyc (--data-set channels=xyc)."
    )


def count_channels(channels: str) -> tuple[int, int]:
    """Return the coordinate count and the auxiliary count of a result of `infer_channels`."""
    return len(channels) - channels.count("c"), channels.count("c")
