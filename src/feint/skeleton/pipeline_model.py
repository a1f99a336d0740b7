"""Models that take raw clips, and apply a pipeline to them before their network."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from feint.core.domain import Domain
from feint.errors import FeintError
from feint.models.classifier import Classifier
from feint.models.rescaling import InputTransform, TransformedClassifier
from feint.skeleton.domain import SkeletonDomain, require_skeleton_domain
from feint.skeleton.networks.backbone import SkeletonNetwork
from feint.skeleton.pipeline import Pipeline
from feint.skeleton.pipeline_ops import apply_pipeline
from feint.storage.hashing import hash_json


class RawClipDomain(SkeletonDomain):
    """The domain of a model with a pipeline, which accepts any number of frames and persons."""

    @classmethod
    def from_domain(cls, domain: SkeletonDomain, **changes: Any) -> "RawClipDomain":
        """Return the raw clips that have the fields of `domain`, apart from `changes`."""
        fields = {name: getattr(domain, name) for name in domain.model_fields_set}
        return cls(**fields | {"preparation": "none"} | changes)

    def accepts_shape(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == 4 and 0 not in shape and (shape[0], shape[2]) == (self.shape[0], self.shape[2])


class PipelineTransform(InputTransform):
    """Maps raw (N, channels, frames, joints, persons) clips to the inputs of a network.

    Args:
        pipeline: The steps.
        domain: The network's domain, which gives the layout and the channels.
        unit_factors: What each coordinate is multiplied by first; empty for no change of unit.
    """

    appends_next_frames = False
    """Whether the channels of each sampled frame's successor follow, for `SkeletonNetwork.reads_next_frames`."""

    def __init__(self, pipeline: Pipeline, domain: SkeletonDomain, unit_factors: Sequence[float] = ()) -> None:
        super().__init__()
        self.pipeline, self.domain, self.unit_factors = pipeline, domain, tuple(unit_factors)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 5 or 0 in x.shape or (x.shape[1], x.shape[3]) != (self.domain.shape[0], self.domain.shape[2]):
            raise FeintError(
                f"Expected raw clips of shape (N, {self.domain.channel_count}, frames, "
                f"{self.domain.layout.joint_count}, persons), got {tuple(x.shape)}."
            )
        if self.unit_factors:  # scalars, since a tensor of factors would be copied to the GPU at each step
            factors = (*self.unit_factors, *[1.0] * self.domain.auxiliary_count)
            x = torch.stack([channel * factor for channel, factor in zip(x.unbind(1), factors, strict=True)], 1)
        with torch.autocast(x.device.type, enabled=False):
            clips = x.permute(0, 2, 4, 3, 1).contiguous()
            arguments = self.pipeline, clips, self.domain.layout, self.domain.coordinate_count
            clips = apply_pipeline(*arguments)
            if self.appends_next_frames:
                clips = torch.cat([clips, apply_pipeline(*arguments, frame_offset=1)], -1)
        return self._append_persons(clips.permute(0, 4, 1, 3, 2))

    def transform_mask(self, mask: Tensor) -> Tensor:
        """Return a (1, 1, 1, 1, persons) mask of the persons that the network may see. Sorting only moves them up."""
        if mask.shape[-1] == 1:
            return torch.arange(self.pipeline.persons).view(1, 1, 1, 1, -1) == 0  # avoids a GPU synchronization
        is_needed = mask.flatten(0, -2).any(0).flip(0).cumsum(0).flip(0) > 0
        return self._append_persons(is_needed[: self.pipeline.persons].view(1, 1, 1, 1, -1))

    def prepare_like_readers(self, x: Tensor) -> Tensor:
        """Return, bit for bit, the float32 clips that a reader prepares from the raw clips `x`, in their own unit."""
        if not len(x):
            return x
        clips = x.detach().cpu().double().permute(0, 2, 4, 3, 1).contiguous().numpy()
        clips = apply_pipeline(self.pipeline, clips, self.domain.layout, self.domain.coordinate_count)
        clips = (clips + 0.0).astype(np.float32)  # turns -0 into 0
        return self._append_persons(torch.from_numpy(clips).permute(0, 4, 1, 3, 2)).contiguous()

    def _append_persons(self, x: Tensor) -> Tensor:
        absent_count = self.pipeline.persons - x.shape[-1]
        return F.pad(x, (0, absent_count)) if absent_count else x


class PipelineClassifier(TransformedClassifier):
    """Takes the raw clips of `domain`, and applies `pipeline` before the `original` model.

    A pipeline in `metadata["pipeline"]` is part of the model, and is saved with it. Any other is the preparation of
    the original's training data, so the fingerprint stays the original's.
    """

    def __init__(self, original: Classifier, pipeline: Pipeline, domain: SkeletonDomain) -> None:
        network_domain = require_skeleton_domain(original.domain, f"The pipeline '{pipeline.name}'")
        transform = PipelineTransform(pipeline, network_domain, _get_unit_factors(pipeline, network_domain, domain))
        # The other normalizations take their origin from the sampled frames, so it would move with them.
        transform.appends_next_frames = pipeline.normalization in ("none", "first-pose", "image") and any(
            isinstance(module, SkeletonNetwork) and module.reads_next_frames for module in original.module.modules()
        )
        super().__init__(original, RawClipDomain.from_domain(domain), transform)
        self.pipeline = pipeline

    @property
    def transform(self) -> PipelineTransform:
        """The module that maps raw clips to the original model's inputs."""
        return self.module.transform  # type: ignore[return-value]

    @property
    def fingerprint(self) -> str:
        if "pipeline" not in self.metadata:
            return self.original.fingerprint
        return hash_json(self.original.fingerprint, self.pipeline.model_dump(exclude_defaults=True))

    @property
    def cache_key(self) -> str:
        keys = self.metadata.get("training_sample_keys")
        return hash_json(self.original.cache_key, self.pipeline.model_dump(), self.domain.model_dump(mode="json"), keys)

    def find_training_samples(self, x: Tensor) -> Tensor:
        # Keys are hashes of prepared clips, which do not depend on the amount of padding.
        has_keys = "training_sample_keys" in self.metadata
        return super().find_training_samples(self.transform.prepare_like_readers(x) if has_keys else x)

    def with_input_shape(self, shape: Sequence[int]) -> "PipelineClassifier":
        if tuple(shape) == self.domain.shape or not self.domain.accepts_shape(tuple(shape)):
            return self
        return self.with_domain(self.domain.replace(frames=shape[1], persons=shape[3]))

    def with_original(self, original: Classifier) -> "PipelineClassifier":
        """Return `original`, a model of the same inputs as `self.original`, behind this pipeline."""
        return PipelineClassifier(original, self.pipeline, require_skeleton_domain(self.domain, "A pipeline"))

    def with_domain(self, domain: Domain) -> "PipelineClassifier":
        """Return this model for the raw clips of `domain`, which `describe_pipeline_mismatch` must accept."""
        adapted = PipelineClassifier(self.original, self.pipeline, require_skeleton_domain(domain, "A pipeline"))
        adapted.copy_origin(self)
        return adapted


def attach_pipeline(classifier: Classifier, pipeline: Pipeline) -> Classifier:
    """Return a model that takes raw clips of any length and person count, and applies `pipeline` to them.

    Args:
        classifier: Takes the pipeline's output. Its domain gives the layout, the channels and the unit of length.
        pipeline: The preprocessing that the model was trained with, such as `PIPELINES["pyskl-3d"]`.

    Raises:
        FeintError: If the classifier's domain does not fit the pipeline's output, or it already has a pipeline.
    """
    domain = require_skeleton_domain(classifier.domain, f"The pipeline '{pipeline.name}'")
    if isinstance(classifier, PipelineClassifier):
        raise FeintError(f"The model already has the pipeline '{classifier.pipeline.name}'.")
    if (domain.frames, domain.persons) != (pipeline.frames, pipeline.persons):
        raise FeintError(
            f"The pipeline '{pipeline.name}' gives (frames, persons) = {(pipeline.frames, pipeline.persons)}, and the "
            f"model takes {(domain.frames, domain.persons)}."
        )
    changes: dict[str, Any] = {"preparation": "none"}
    if pipeline.normalization == "image":
        if domain.coordinate_count != 2:
            raise FeintError(f"The pipeline '{pipeline.name}' needs coordinate_count=2, got {domain.coordinate_count}.")
        is_in_pixels = domain.image_unit != "fraction" and domain.image_size is not None
        changes |= {"image_unit": "pixel" if is_in_pixels else "fraction", "metres_per_unit": None}
    if pipeline.is_rotated and None in (domain.layout.upright, domain.layout.across):
        raise FeintError(f"The pipeline '{pipeline.name}' needs a layout that names its upright and across joints.")
    domain = domain.replace(**changes)
    original = copy.copy(classifier)
    original.domain, original.metadata = domain, classifier.metadata | {"pipeline": pipeline.model_dump(mode="json")}
    return PipelineClassifier(original, pipeline, domain)


def find_pipeline_model(model: Classifier, domain: Domain) -> PipelineClassifier | None:
    """Return the form of `model` that applies a pipeline to inputs of `domain`, or None if it takes them as they are.

    That is its own pipeline or, for raw clips, the preparation of its training data.
    """
    if isinstance(model, PipelineClassifier):
        return model
    expected = model.domain
    if not isinstance(expected, SkeletonDomain) or expected.preparation is None or expected.preparation == "none":
        return None
    if not (isinstance(domain, SkeletonDomain) and domain.is_raw):
        return None
    pipeline = Pipeline.from_preparation(expected.preparation, expected.frames, expected.persons)
    return PipelineClassifier(model, pipeline, expected)


def describe_pipeline_mismatch(model: PipelineClassifier, domain: Domain) -> str | None:
    """Return why the pipeline of `model` cannot read inputs of `domain`, or None if it can."""
    expected, name = model.transform.domain, model.pipeline.name
    if not isinstance(domain, SkeletonDomain):
        return expected.describe_mismatch(domain)
    if domain.preparation not in (None, "none") or domain.removed_pose is not None:
        cause = f"preparation '{domain.preparation}'" if domain.removed_pose is None else "their mean pose removed"
        return (
            f"it applies its own pipeline '{name}' to raw clips, and these clips have {cause}. "
            "Read the original recordings, with preparation=none"
        )
    counts = [(item.layout.joint_count, item.coordinate_count, item.auxiliary_count) for item in (expected, domain)]
    if counts[0] != counts[1]:
        return f"it expects (joints, coordinates, auxiliary channels) = {counts[0]}, got {counts[1]}"
    ignored_fields = ["frames", "persons"]
    if model.pipeline.normalization == "image":
        if domain.image_unit != "fraction" and domain.image_size is None:
            return (
                f"its pipeline '{name}' divides by the image's size, which the data do not state. "
                "Set the data option image_size to the width and height in pixels"
            )
        ignored_fields += ["image_unit", "image_size"]
    changes = {field: getattr(expected, field) for field in ignored_fields}
    return expected.describe_mismatch(domain.replace(preparation=None, **changes))


def _get_unit_factors(pipeline: Pipeline, network_domain: SkeletonDomain, domain: SkeletonDomain) -> list[float]:
    """Return the factor on each coordinate of `domain` that gives the pipeline's unit, or none if they agree."""
    if pipeline.normalization == "image":
        return [] if domain.image_unit == "fraction" else [1 / size for size in domain.image_size or ()]
    factor = network_domain.get_unit_factor(domain)
    return [] if math.isclose(factor, 1, rel_tol=1e-4) else [factor] * domain.coordinate_count
