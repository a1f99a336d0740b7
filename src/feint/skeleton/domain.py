"""The domain of skeleton clips."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt, SerializerFunctionWrapHandler, model_serializer
from torch import Tensor

from feint import limits
from feint.core.domain import Domain
from feint.core.drawing import encode_png, stretch_contrast
from feint.errors import FeintError
from feint.runtime.rng import PerSampleRNG
from feint.skeleton import filters, motion, transforms, tvar
from feint.skeleton.drawing import draw_animation
from feint.skeleton.layout import Layout, find_layout_name, name_channels

Pose = tuple[tuple[float, ...], ...]
DEFAULT_STD = 0.1
DEFAULT_IMAGE_SIZE = (1920, 1080)  # for scales only, if the size is unknown
# Stored fingerprints hash `model_dump()`, so fields that version 0.3.1 lacks are serialized only if they are in use.
OPTIONAL_FIELDS = ("coordinate_count", "auxiliary_count", "image_unit", "image_size")


class SkeletonDomain(Domain):
    """Clips of shape (channels, frames, joints, persons), without bounds.

    The channels are 2 or 3 coordinates, then any auxiliary channels, which are never perturbed or transformed. A joint
    whose coordinates are all 0 is padding, missing or zeroed by centering, and is masked out of perturbations.
    """

    kind: Literal["skeleton"] = "skeleton"
    """The registry name of the domain, which identifies it in stored files."""
    layout: Layout
    """The joint graph."""
    frames: int = Field(default=60, ge=1, le=limits.MAX_FRAMES)
    """The number of frames in a clip."""
    persons: int = Field(default=1, ge=1, le=limits.MAX_BODIES)
    """The maximum number of persons in a clip. Absent persons are all zeros."""
    metres_per_unit: float | None = Field(default=1.0, gt=0)
    """The length of one coordinate unit, in meters; None if it is unknown."""
    preparation: Literal["clip", "frame", "paper", "none"] | None = None
    """The preprocessing that was applied to raw clips: "none" for raw clips that are zero-padded at the end, and None
    for arrays whose preprocessing is unknown."""
    mean_pose: Pose | None = Field(default=None, repr=False)
    """The (channels, joints) mean of the training clips."""
    spread: Pose | None = Field(default=None, repr=False)
    """The (channels, joints) standard deviation of the training clips."""
    removed_pose: Pose | None = Field(default=None, repr=False)
    """A (3, joints) pose that the data set subtracted from every frame. It is added back to draw or measure a body."""
    coordinate_count: int = Field(default=3, ge=2, le=3)
    """The number of coordinate channels."""
    auxiliary_count: int = Field(default=0, ge=0)
    """The number of channels after the coordinates, such as confidence or visibility."""
    image_unit: Literal["pixel", "fraction"] | None = None
    """The unit of image coordinates, whose y axis points down: pixels, or fractions of the image's width and height.
    None for coordinates in space."""
    image_size: tuple[PositiveInt, PositiveInt] | None = None
    """The (width, height) in pixels of the image that the coordinates refer to; None if it is unknown."""

    @model_serializer(mode="wrap")
    def _omit_unused_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unused = [name for name in OPTIONAL_FIELDS if getattr(self, name) == SkeletonDomain.model_fields[name].default]
        return {name: value for name, value in serialize(self).items() if name not in unused}

    @property
    def channel_count(self) -> int:
        """The number of coordinate and auxiliary channels."""
        return self.coordinate_count + self.auxiliary_count

    @property
    def channel_letters(self) -> str:
        """One letter for each channel, such as "xyc"."""
        return name_channels(self.coordinate_count, self.auxiliary_count)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channel_count, self.frames, self.layout.joint_count, self.persons

    @property
    def is_raw(self) -> bool:
        """Whether clips are unprepared, so that they have their own lengths and every zero joint is missing."""
        return self.preparation == "none"

    @property
    def coordinate_scale(self) -> float:
        """The length that unit-dependent constants treat as a meter: half of the image's longer side for pixels."""
        return max(self.image_size or DEFAULT_IMAGE_SIZE) / 2 if self.image_unit == "pixel" else 1.0

    @property
    def budget_unit(self) -> str | None:
        return {"pixel": "px", "fraction": "of the image", None: None}[self.image_unit]

    def describe_inputs(self) -> dict[str, Any]:
        length_unit = {None: "unknown", 1.0: "m"}.get(self.metres_per_unit) or f"{self.metres_per_unit:g} m"
        return {
            "coordinates": self.coordinate_count,
            "auxiliary": self.auxiliary_count,
            "unit": self.image_unit or length_unit,
            "image_size": self.image_size and list(self.image_size),
            "layout": find_layout_name(self.layout) or f"{self.layout.joint_count} joints, from the files",
            "preparation": self.preparation,
        }

    def get_coordinates(self, x: Tensor) -> Tensor:
        """Return the view of the batch `x` without its auxiliary channels."""
        return x[:, : self.coordinate_count] if self.auxiliary_count else x

    def replace_coordinates(self, x: Tensor, coordinates: Tensor) -> Tensor:
        """Return the batch that has these `coordinates` and the auxiliary channels of `x`."""
        return torch.cat([coordinates, x[:, self.coordinate_count :]], 1) if self.auxiliary_count else coordinates

    def find_present_joints(self, x: Tensor) -> Tensor:
        """Return the (N, 1, frames, joints, persons) mask of the joints that have a nonzero coordinate."""
        return (self.get_coordinates(x) != 0).any(1, keepdim=True)

    def find_recorded_joints(self, x: Tensor) -> Tensor:
        """Return the (N, 1, frames, joints, persons) mask of the joints that enter bones and time differences.

        In prepared clips these are all joints, since centering also produces zeros.
        """
        return self.find_present_joints(x) if self.is_raw else torch.ones_like(x[:, :1], dtype=torch.bool)

    def get_perturbation_mask(self, x: Tensor, include_absent: bool = False, include_pinned: bool = False) -> Tensor:
        is_nonzero = x != 0
        is_nonzero[:, self.coordinate_count :].fill_(False)
        joint_mask = is_nonzero.any(1, keepdim=True)
        axis_mask = is_nonzero.any(dim=(2, 3), keepdim=True)  # excludes auxiliary channels, and a constant depth of 0
        if include_pinned and not self.is_raw:
            joint_mask = joint_mask | self._find_centered_joints(joint_mask)
        if not include_absent:
            return joint_mask & axis_mask
        absent_mask = ~axis_mask.any(1, keepdim=True) & axis_mask.any(4, keepdim=True)
        if self.is_raw:
            absent_mask = absent_mask & joint_mask.any(dim=(3, 4), keepdim=True)
        return (joint_mask & axis_mask) | absent_mask

    def count_budget_elements(self, mask: Tensor) -> Tensor | int:
        return mask.flatten(1).sum(1).clamp_min(1) if self.is_raw else self.get_coordinates(mask).shape[1:].numel()

    def find_universal_shape(self, batches: Iterable[Tensor]) -> tuple[int, ...]:
        is_used = torch.zeros(self.frames, self.persons, dtype=torch.bool)
        for x in batches if self.is_raw else ():
            is_used |= self.find_present_joints(x).any(dim=(0, 1, 3)).cpu()
        frame_count, person_count = (is_used.nonzero().amax(0) + 1).tolist() if is_used.any() else is_used.shape
        return self.coordinate_count, frame_count, self.layout.joint_count, person_count

    def check_fixed_elements(self, clean: Tensor, adversarial: Tensor, source: object) -> None:
        if not torch.equal(clean[:, self.coordinate_count :], adversarial[:, self.coordinate_count :]):
            raise FeintError(
                f"{source} changes an auxiliary channel, such as confidence. Expected changes only in the first "
                f"{self.coordinate_count} of the {self.channel_count} channels, which are the coordinates."
            )
        if self.is_raw:
            clean_frames, adversarial_frames = (
                self.find_present_joints(x).any(dim=(3, 4)) for x in (clean, adversarial)
            )
            if (adversarial_frames & ~clean_frames).any():
                raise FeintError(f"{source} changes padding or an empty frame of a raw clip. Expected those to stay 0.")

    @property
    def axis_letters(self) -> str:
        return "CTVM"

    def count_subjects(self, mask: Tensor) -> Tensor:
        return mask.flatten(1, 3).any(1).sum(1)

    def _find_centered_joints(self, is_nonzero: Tensor) -> Tensor:
        """Map the (N, 1, frames, joints, persons) mask of nonzero joints to the mask of joints that centering zeroes.

        Per-frame centering zeroes the origin joint, and any joint that coincides with it, in every frame. Per-clip
        centering zeroes the first person's origin joint in frame 0. Any other zero is a missing joint or padding.
        """
        is_centered = (~is_nonzero.any(2, keepdim=True)).expand_as(is_nonzero).clone()
        is_centered[:, :, 0, _get_origin_joint(self.layout), 0].fill_(True)
        return is_centered & is_nonzero.any(3, keepdim=True)

    def describe_mismatch(self, other: Domain) -> str | None:
        if not isinstance(other, SkeletonDomain):
            return f"it expects skeleton clips, got inputs of shape {other.shape} that are not skeletons"
        if self.shape != other.shape:
            return f"it expects (channels, frames, joints, persons) = {self.shape}, got {other.shape}"
        if self.coordinate_count != other.coordinate_count:
            return (
                f"it expects {self.coordinate_count} coordinates and {self.auxiliary_count} auxiliary channels, got "
                f"{other.coordinate_count} and {other.auxiliary_count}"
            )
        if self.image_unit and other.image_unit and self.image_unit != other.image_unit:
            return f"it expects coordinates with image_unit '{self.image_unit}', got '{other.image_unit}'"
        sizes = [domain.image_size for domain in (self, other) if domain.image_unit == "pixel" and domain.image_size]
        if len(set(sizes)) == 2:
            expected, actual = (f"{width}x{height}" for width, height in sizes)
            return f"it expects pixels of a {expected} image, got {actual}. Set the data option image_size={expected}"
        if set(map(frozenset, self.layout.edges)) != set(map(frozenset, other.layout.edges)):
            return "its joints are connected differently, so the joint order is probably not the same"
        if self.preparation and other.preparation:
            if self.preparation != other.preparation:
                return f"it was trained with preparation '{self.preparation}', and the clips have '{other.preparation}'"
            expected_origin, actual_origin = _get_origin_joint(self.layout), _get_origin_joint(other.layout)
            if expected_origin != actual_origin and not self.is_raw:
                return f"it expects clips centered on joint {expected_origin}, got joint {actual_origin}"
        if None not in (self.removed_pose, other.removed_pose) and self.get_unit_factor(other) != 1:
            return (
                f"it expects normalized clips with metres_per_unit={self.metres_per_unit}, got {other.metres_per_unit}"
            )
        return None

    def get_unit_factor(self, other: Domain) -> float:
        # Only an explicit metres_per_unit counts: a domain that is constructed without one may be in any unit.
        units = [getattr(domain, "metres_per_unit", None) for domain in (self, other)]
        is_explicit = all("metres_per_unit" in domain.model_fields_set for domain in (self, other))
        return units[1] / units[0] if units[0] and units[1] and is_explicit else 1.0

    def scale_inputs(self, x: Tensor, factor: float) -> Tensor:
        return self.replace_coordinates(x, self.get_coordinates(x) * factor)

    def convert_unit(self, other: Domain) -> Domain:
        factor = self.get_unit_factor(other)
        poses = {name: getattr(self, name) for name in ("mean_pose", "spread", "removed_pose")}
        factors = [factor] * self.coordinate_count + [1.0] * self.auxiliary_count
        converted = {
            name: [[value / divisor for value in axis] for axis, divisor in zip(pose, factors, strict=False)]
            for name, pose in poses.items()
            if pose
        }
        return self.replace(metres_per_unit=self.metres_per_unit and self.metres_per_unit * factor, **converted)

    def list_unit_mismatches(self) -> dict[str, float]:
        if self.image_unit:
            return {}
        return {
            "the clips are in millimeters where the model expects meters": 1e-3,
            "the clips are in centimeters where the model expects meters": 1e-2,
            "the clips are in meters where the model expects millimeters": 1e3,
        }

    def filter_gradient(
        self, gradient: Tensor, mask: Tensor, cycles: float | None = None, joint_mean_weight: float | None = None
    ) -> Tensor:
        weight = filters.JOINT_MEAN_WEIGHT if joint_mean_weight is None else joint_mean_weight
        if not self.is_raw:
            return filters.filter_band_and_joint_mean(gradient, mask, cycles, weight)

        def filter_clips(clips: Tensor, indices: Tensor) -> Tensor:
            return filters.filter_band_and_joint_mean(clips, mask[indices, :, : clips.shape[2]], cycles, weight)

        return motion.map_unpadded_clips(filter_clips, gradient, motion.count_frames(mask))

    def draw_example(self, clean: Tensor, adversarial: Tensor) -> bytes:
        pair = torch.stack([clean, adversarial])
        is_present = self.find_present_joints(pair[:1])
        frame_count = int(motion.count_frames(is_present)) if self.is_raw else pair.shape[2]
        if self.image_unit and not self.is_raw:
            origin = _get_origin_joint(self.layout)  # centering may have set it to 0
            is_present[..., origin, 0] = is_present[..., 0].any(3)
        elif not self.is_raw:  # a zero may be a centered joint, so draw whole bodies
            is_present = is_present.any(3, keepdim=True).expand_as(is_present)
        clips = self._to_reported_unit(self.to_joint_positions(pair))[:, :, :frame_count]
        return draw_animation(clips.numpy(), is_present[0, 0, :frame_count].numpy(), self.layout, bool(self.image_unit))

    def draw_perturbation(self, delta: Tensor) -> bytes:
        """Draw frames as columns, joints as rows, and the coordinates as color channels."""
        coordinates = self.get_coordinates(delta[None])
        if self.is_raw:
            coordinates = coordinates[:, :, : int(motion.count_frames(coordinates != 0))]
        colors = F.pad(coordinates[0].permute(0, 3, 2, 1).flatten(1, 2), (0, 0, 0, 0, 0, 3 - self.coordinate_count))
        return encode_png(stretch_contrast(colors).repeat_interleave(4, 1).repeat_interleave(4, 2))

    def make_motion_filters(self, clean: Tensor) -> list[Callable[[Tensor], Tensor]]:
        coordinates, frame_counts = self.get_coordinates(clean), None
        if self.is_raw:
            coordinates, frame_counts = motion.fill_missing_joints(coordinates), motion.count_frames(coordinates != 0)
        return tvar.make_motion_filters(self.replace_coordinates(torch.zeros_like(clean), coordinates), frame_counts)

    def to_joint_positions(self, x: Tensor) -> Tensor:
        """Return the coordinates of `x` with `removed_pose` added back: joint positions in the data's units."""
        x = self.get_coordinates(x)
        return x if self.removed_pose is None else x + self.get_coordinates(_as_clip(self.removed_pose)).to(x)

    def measure_distortion(self, clean: Tensor, adversarial: Tensor) -> dict[str, Tensor]:
        if self.image_unit == "pixel" or (self.image_unit and self.image_size):
            unit, scale = "px", 1.0
        elif self.image_unit or self.metres_per_unit is None:
            unit, scale = "units", 1.0
        else:
            unit, scale = "mm", 1000 * self.metres_per_unit
        is_present = (self.find_present_joints(clean) | self.find_present_joints(adversarial))[:, 0]
        is_recorded = self.find_recorded_joints(adversarial)
        clean, adversarial = (self._to_reported_unit(self.to_joint_positions(x)) for x in (clean, adversarial))
        metrics = motion.measure_distortion(clean, adversarial, is_present, is_recorded, self.layout)
        return {f"{name}_{unit}": scale * value for name, value in metrics.items()}

    def _to_reported_unit(self, positions: Tensor) -> Tensor:
        """Convert fractions of a known image size to pixels. Depth has the scale of x, as in MediaPipe."""
        if self.image_unit != "fraction" or self.image_size is None:
            return positions
        width, height = self.image_size
        return positions * positions.new_tensor([width, height, width])[: self.coordinate_count, None, None, None]

    def augment_inputs(self, x: Tensor, rng: PerSampleRNG) -> Tensor:
        return self._transform_coordinates(x, lambda clips, mask: transforms.augment_clips(clips, rng, mask))

    def diversify_inputs(self, x: Tensor, rng: PerSampleRNG) -> Tensor:
        return self._transform_coordinates(x, lambda clips, mask: transforms.diversify_clips(clips, rng, mask))

    def rotate_right_angle(self, x: Tensor, rng: PerSampleRNG) -> Tensor:
        return self._transform_coordinates(x, lambda clips, _: transforms.rotate_right_angle(clips, rng, self.up_axis))

    def _transform_coordinates(self, x: Tensor, transform: Callable[[Tensor, Tensor | None], Tensor]) -> Tensor:
        """Apply `transform(coordinates, is_present)`, and preserve auxiliary channels, padding and missing joints.

        Clips that are not centered are transformed about their centroid, since their origin is the camera or a corner
        of the image. Prepared 3-D clips are transformed whole, as in the published methods.
        """
        if not self.is_raw and self.shape[0] == self.coordinate_count == 3:
            return transform(x, None)
        coordinates, is_present = self.get_coordinates(x), self.find_present_joints(x)
        pivot: Tensor | float = 0.0
        if self.preparation in (None, "none"):
            joint_counts = is_present.sum((2, 3, 4), keepdim=True).clamp_min(1)
            pivot = coordinates.detach().sum((2, 3, 4), keepdim=True) / joint_counts
        transformed = transform((coordinates - pivot) * is_present, is_present) + pivot
        return self.replace_coordinates(x, transformed.where(is_present, coordinates))

    @property
    def up_axis(self) -> int:
        """The y axis for image coordinates, and otherwise the axis along which the mean pose is longest."""
        pose = self.to_joint_positions(self.get_input_statistics()[0])[0, :, 0, :, 0]
        return 1 if self.mean_pose is None or self.image_unit else int((pose.amax(1) - pose.amin(1)).argmax())

    def get_input_statistics(self) -> tuple[Tensor, Tensor]:
        if self.mean_pose is None or self.spread is None:
            # A mean of exactly 0 would be masked out of perturbations, and a confidence of 0 would hide the joint.
            mean = torch.full((1, *self.shape), 1e-6)
            std = torch.full((1, *self.shape), DEFAULT_STD * self.coordinate_scale)
            mean[:, self.coordinate_count :], std[:, self.coordinate_count :] = 1, 0
            return mean, std
        mean, std = (_as_clip(pose).expand(1, *self.shape).clone() for pose in (self.mean_pose, self.spread))
        return mean, std

    @property
    def shift_axes(self) -> tuple[int, ...]:
        return (2,)

    @property
    def nchw_stride(self) -> tuple[int, int]:
        return 2, 1  # adjacent frames are correlated; adjacent joint indices need not be

    def to_nchw(self, x: Tensor) -> Tensor:
        return x.movedim(4, 1).flatten(1, 2)

    def from_nchw(self, nchw: Tensor) -> Tensor:
        return nchw.unflatten(1, (self.persons, self.channel_count)).movedim(1, 4)


def _get_origin_joint(layout: Layout) -> int:
    return layout.center if layout.origin is None else layout.origin


def _as_clip(pose: Pose) -> Tensor:
    return torch.tensor(pose)[None, :, None, :, None]


def require_skeleton_domain(domain: Domain, method: str) -> SkeletonDomain:
    """Return `domain` if it is a `SkeletonDomain`. Otherwise raise a `FeintError` that names `method`."""
    if not isinstance(domain, SkeletonDomain):
        raise FeintError(
            f"{method} needs skeletons, since it uses bones and frames; got inputs of shape {domain.shape}."
        )
    return domain
