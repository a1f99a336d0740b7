"""Deriving a data set from raw clips that are already loaded: prepared for training, or in a model's image unit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from feint.core.dataset import Dataset, InputStore
from feint.skeleton.domain import SkeletonDomain, require_skeleton_domain
from feint.skeleton.pipeline import Pipeline, Preparation
from feint.skeleton.pipeline_model import PipelineClassifier, PipelineTransform
from feint.storage.hashing import hash_json


@dataclass(frozen=True, eq=False)
class MappedInputs:
    """An `InputStore` that applies `function`, which `key` identifies, to the inputs of another as they are read."""

    source: InputStore
    function: Callable[[Tensor], Tensor]
    key: object

    def read_rows(self, rows: np.ndarray) -> Tensor:
        return self.function(self.source.read_rows(rows))

    def hash_rows(self, rows: np.ndarray) -> str:
        return hash_json(self.source.hash_rows(rows), self.key)


def prepare_dataset(data: Dataset, preparation: Preparation, frame_count: int) -> Dataset:
    """Return the raw clips of `data` with one of Feint's preparations, for formats whose reader applies none."""
    domain = require_skeleton_domain(data.domain, "Preparation").replace(frames=frame_count, preparation=preparation)
    pipeline = Pipeline.from_preparation(preparation, frame_count, domain.persons)
    data = map_inputs(data, domain, PipelineTransform(pipeline, domain).prepare_like_readers, pipeline.model_dump())
    if not len(data.train):
        return data
    moments = data.train.map_batches(_sum_moments).sum(0)
    mean, square = moments[1:] / moments[0].clamp_min(1)
    spread = (square - mean.square()).clamp_min(0).sqrt()
    return replace(data, domain=domain.replace(mean_pose=mean.float().tolist(), spread=spread.float().tolist()))


def convert_image_unit(data: Dataset, model: PipelineClassifier) -> Dataset:
    """Return `data` in the image unit that `model` takes, if its pipeline normalizes by the image's size."""
    if model.pipeline.normalization != "image":
        return data
    actual, expected = (item.transform.unit_factors or (1, 1) for item in (model.with_domain(data.domain), model))
    if actual == expected:
        return data
    domain, model_domain = (require_skeleton_domain(item.domain, "A pipeline") for item in (data, model))
    factors = [actual[0] / expected[0], actual[1] / expected[1], *[1.0] * domain.auxiliary_count]
    poses = {
        name: (np.array(pose) * np.array(factors)[:, None]).tolist()
        for name in ("mean_pose", "spread")
        if (pose := getattr(domain, name))
    }
    is_fraction = model_domain.image_unit == "fraction"
    image_size = domain.image_size if is_fraction else model_domain.image_size
    domain = domain.replace(image_unit=model_domain.image_unit, image_size=image_size, **poses)
    unit = "fractions of the image" if is_fraction else f"pixels of an image of size {image_size}"
    data = replace(data, notes=[*data.notes, f"The coordinates are converted to the model's unit: {unit}."])
    return map_inputs(data, domain, partial(torch.mul, torch.tensor(factors).view(-1, 1, 1, 1)), factors)


def map_inputs(data: Dataset, domain: SkeletonDomain, function: Callable[[Tensor], Tensor], key: object) -> Dataset:
    """Return a data set of `domain` whose inputs are `function` of those of `data`. `key` identifies `function`."""
    train, validation, test = (
        replace(split, inputs=MappedInputs(split.inputs, function, key))
        for split in (data.train, data.validation, data.test)
    )
    return replace(data, domain=domain, train=train, validation=validation, test=test)


def _sum_moments(x: Tensor) -> Tensor:
    """Return the count, sum and sum of squares of the first person's nonzero values: (N, 3, channels, joints)."""
    first_person = x[..., 0].double()
    return torch.stack([(first_person != 0).sum(2), first_person.sum(2), first_person.square().sum(2)], 1)
