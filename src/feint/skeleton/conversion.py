"""Converting a reader's clips to the arrays that the cache stores. Does not import PyTorch."""

from collections import Counter
from typing import Any

import numpy as np

from feint import limits
from feint.errors import FeintError
from feint.skeleton.preparation import prepare_clip, repair_clip
from feint.skeleton.readers.base import Clip, DataOptions, RawDataset


class ClipConverter:
    """Validates, repairs and prepares the clips of one data set, and counts what it skips and repairs.

    A data set has one image size: the `image_size` option, else the reader's, else the first that a clip states. Pixel
    coordinates of another size are rescaled to it along each axis, which preserves their fractions of the image.
    """

    def __init__(self, raw_dataset: RawDataset, options: DataOptions) -> None:
        self.dataset, self.options = raw_dataset, options
        self.is_raw = options.preparation == "none" and not raw_dataset.frame_count
        self.frame_count = raw_dataset.frame_count or (options.padded_frame_count if self.is_raw else options.frames)
        self.channel_count = raw_dataset.coordinate_count + raw_dataset.auxiliary_count
        self.image_size = (options.image_size or raw_dataset.image_size) if raw_dataset.image_unit else None
        self.skipped, self.repaired = Counter[str](), Counter[str]()

    def describe_domain(self, max_frame_count: int) -> dict[str, Any]:
        """Return the fields of `SkeletonDomain`, apart from the statistics, given the longest converted clip."""
        dataset = self.dataset
        preparation: str | None = self.options.preparation
        if dataset.frame_count:  # arrays count as raw clips only on request, and only if no preprocessing is known
            is_raw = preparation == "none" and dataset.removed_pose is None
            preparation = dataset.preparation or ("none" if is_raw else None)
        return {
            "layout": dataset.layout.model_dump(),
            "frames": self.frame_count or max_frame_count,
            "persons": dataset.person_count,
            "metres_per_unit": None if dataset.image_unit else dataset.metres_per_unit,
            "preparation": preparation,
            "removed_pose": dataset.removed_pose,
            "coordinate_count": dataset.coordinate_count,
            "auxiliary_count": dataset.auxiliary_count,
            "image_unit": dataset.image_unit,
            "image_size": self.image_size and [int(side) for side in self.image_size],
        }

    def check_frame_count(self, frame_count: int, source: object) -> None:
        """Raise a `FeintError` that names `source` if a clip of `frame_count` frames exceeds a limit."""
        limits.check_limit(limits.MAX_FRAMES, frame_count, "frames", source)
        value_count = self.channel_count * frame_count * self.dataset.layout.joint_count * self.dataset.person_count
        limits.check_limit(limits.MAX_CLIP_VALUES, value_count, "values in a clip", source)

    def get_source_size(self, clip: Clip) -> list[int] | None:
        """Return the (width, height) that the file states for `clip`; None if it states none."""
        size = self.dataset.image_size if clip.image_size is None else clip.image_size
        if size is None or not self.dataset.image_unit:
            return None
        if len(size) != 2 or not all(1 <= side < 2**31 for side in size):
            raise FeintError(f"{clip.name} has the image size {size}; expected a positive width and height.")
        return [int(side) for side in size]

    def convert_clip(self, clip: Clip) -> np.ndarray | None:
        """Return the float32 (channels, frames, joints, persons) array of `clip`, or None if it is skipped.

        Raw clips keep their own length.

        Raises:
            FeintError: If the clip has the wrong shape, or is too long.
        """
        if clip.motion is None:
            self.skipped[clip.reason] += 1
            return None
        dataset, preparation = self.dataset, self.options.preparation
        self._check_shape(clip.motion.shape, clip.name)
        with np.errstate(over="ignore", invalid="ignore"):  # non-finite values are repaired below
            values = clip.motion.astype(np.float32)
            rescalings = self._rescale_pixels(values, self.get_source_size(clip))
        motion, repairs = repair_clip(values)
        if not motion[..., : dataset.coordinate_count].any():
            self.skipped["no body"] += 1
            return None
        if dataset.frame_count or preparation == "none":  # empty frames keep their indices
            motion = np.where(np.isfinite(values).all(-1, keepdims=True), values, 0)
            repairs = [cause for cause in repairs if "finite" in cause]
        else:
            motion = prepare_clip(
                motion.astype(np.float64), dataset.layout, self.options.frames, preparation, dataset.coordinate_count
            )
        if self.frame_count and motion[self.frame_count :].any():
            raise FeintError(
                f"{clip.name} has {len(motion)} frames, but frames={self.frame_count}, and preparation=none does not "
                "shorten clips. Increase 'frames', or omit it to pad to the longest clip."
            )
        motion = motion[: self.frame_count]
        self.repaired.update(repairs + rescalings + ([clip.reason] if clip.reason else []))
        array = np.zeros((self.channel_count, len(motion), motion.shape[2], dataset.person_count), np.float32)
        array[..., : motion.shape[1]] = motion.transpose(3, 0, 2, 1) + 0.0  # turns -0 into 0
        return array

    def _check_shape(self, shape: tuple[int, ...], name: str) -> None:
        dataset = self.dataset
        if shape[2:] != (dataset.layout.joint_count, self.channel_count) or shape[1] > dataset.person_count:
            raise FeintError(
                f"{name} has (frames, persons, joints, channels) = {shape}; expected at most {dataset.person_count} "
                f"persons, {dataset.layout.joint_count} joints and {self.channel_count} channels."
            )
        if dataset.frame_count and shape[0] != dataset.frame_count:
            raise FeintError(f"{name} has {shape[0]} frames; expected {dataset.frame_count}.")
        limits.check_limit(limits.MAX_FRAMES, shape[0], "frames", name)
        if self.is_raw:
            self.check_frame_count(shape[0], name)

    def _rescale_pixels(self, motion: np.ndarray, source_size: list[int] | None) -> list[str]:
        """Rescale x and y in place from `source_size` to the data set's size, and return the repair to count."""
        if source_size is None:
            return []
        self.image_size = self.image_size or (source_size[0], source_size[1])
        if self.dataset.image_unit != "pixel" or source_size == list(self.image_size):
            return []
        motion[..., :2] *= np.divide(self.image_size, source_size)
        return [f"another image size, rescaled to {self.image_size[0]}x{self.image_size[1]}"]
