"""Comparing what a model states with its data: shape, joints, unit of length, split protocol and class names.

Where the mapping between the two is certain it is applied, and otherwise the pair is refused.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from feint.config import Config
from feint.core.dataset import UNLABELED, Dataset, Split
from feint.core.domain import Domain
from feint.errors import FeintError
from feint.loading.checkpoints_options import suggest_other_source
from feint.loading.classes import UNKNOWN_CLASS, ClassMap, is_imagenet, is_numbering, match_classes
from feint.models.classifier import Classifier
from feint.models.rescaling import RescaledClassifier
from feint.names import normalize_name
from feint.skeleton.pipeline_data import convert_image_unit
from feint.skeleton.pipeline_model import PipelineClassifier, describe_pipeline_mismatch, find_pipeline_model

# These formats number whichever classes are present, so one missing class shifts the labels of the others.
FORMATS_WITH_OPEN_CLASS_LIST = ("bvh", "asf-amc", "image-folder", "image-csv")
CLASS_LIST_PROTOCOLS = ("present", "65")
NTU_SPLITS = ("xsub", "xview", "xset")
FILE_SPLITS = ("by-name", "every-fifth", "directories")


class DataDescription(Config):
    """What models are compared with. Attack files store it, since they are scored without their data set."""

    format: str = ""
    protocol: str | None = None
    joint_names: tuple[str, ...] = ()
    class_names: tuple[str, ...] = ()
    used_classes: tuple[int, ...] = ()
    """The indices in `class_names` that have samples."""

    @classmethod
    def from_dataset(cls, data: Dataset) -> Self:
        labels = np.unique(np.concatenate([split.labels for split in (data.train, data.validation, data.test)]))
        return cls(
            format=data.format,
            protocol=data.protocol,
            joint_names=tuple(data.joint_names),
            class_names=tuple(data.class_names),
            used_classes=tuple(labels[labels != UNLABELED].tolist()),
        )


@dataclass(frozen=True)
class AlignedModel:
    """A model that takes the data's inputs, with the translation between its outputs and the shared classes."""

    name: str
    model: Classifier
    class_map: ClassMap

    def relabel(self, split: Split) -> Split:
        """Return `split` with the model's own class indices as its labels."""
        return replace(split, labels=self.class_map.to_model(split.y).numpy())

    def check_classes(self, classes: Iterable[int]) -> None:
        """Raise `FeintError` if the model cannot predict one of these shared classes."""
        if (largest := max(self.class_map.translate(classes), default=0)) >= self.model.class_count:
            raise FeintError(f"{self.name} has classes 0 to {self.model.class_count - 1}, and the target is {largest}.")

    def list_class_names(self) -> list[str]:
        """Name the model's outputs, by the data's classes if it does not name them itself."""
        names, indices = self.class_map.shared_names, self.class_map.model_indices
        if not is_numbering(self.model.class_names) or indices is None:
            return list(names) if is_numbering(self.model.class_names) else self.model.class_names
        by_output = dict(zip(indices, names, strict=True))
        return [by_output.get(index, str(index)) for index in range(self.model.class_count)]


@dataclass(frozen=True)
class Alignment:
    """A data set and its models, with one numbering of the classes: the first model's."""

    data: Dataset
    models: dict[str, AlignedModel]
    description: DataDescription
    """The data as they were read, before relabeling."""

    def resolve_class(self, value: str | int) -> int:
        """Return the shared index of a class that a user gave by name or by number.

        Raises:
            FeintError: If no single class has that name, or the number means one class in the data and another in
                the model.
        """
        shared_names, data_names = self.data.class_names, self.description.class_names
        if not str(value).isdecimal():
            if (index := match_classes([str(value)], shared_names)[0]) == UNKNOWN_CLASS:
                raise FeintError(f"No single class is named '{value}'. Choose from: {_list_names(shared_names)}.")
            return index
        number = int(value)
        if number >= len(data_names) or list(data_names) == list(shared_names[: len(data_names)]):
            return number
        from_data = number if is_numbering(data_names) else self._data_to_shared[number]
        if from_data in (number, UNKNOWN_CLASS):
            return number
        if number >= len(shared_names):
            return from_data
        raise FeintError(
            f"Class {number} is '{data_names[number]}' in the data and '{shared_names[number]}' in the model. "
            "Give the class by name."
        )

    @property
    def _data_to_shared(self) -> list[int]:
        return match_classes(self.description.class_names, self.data.class_names)


def align_dataset(models: Mapping[str, Classifier], data: Dataset, needs_labels: bool = True) -> Alignment:
    """Compare every model with `data`, and relabel `data` with the first model's class indices.

    Args:
        models: The models, by the names that messages use.
        data: The data set as it was read.
        needs_labels: If False, data that share no class with the models are treated as unlabeled.

    Raises:
        FeintError: If a model disagrees with the data in a way that cannot be mapped with certainty.
    """
    description = DataDescription.from_dataset(data)
    for name, model in models.items():
        check_domain(model, name, data.domain)
    if not needs_labels and any(_is_other_task(model, description) for model in models.values()):
        note = "The data's classes are not the model's, so their labels are ignored."
        data = replace(_relabel(data, [UNLABELED] * data.classes), class_names=[], notes=[*data.notes, note])
        description = DataDescription.from_dataset(data)
    aligned = align_models(models, data.domain, description)
    shared_names = next(iter(aligned.values())).class_map.shared_names if aligned else ()
    if shared_names and not _is_positional(description, shared_names):
        data = _relabel(data, match_classes(data.class_names, shared_names))
    return Alignment(replace(data, class_names=list(shared_names or data.class_names)), aligned, description)


def adapt_dataset(data: Dataset, model: Classifier) -> Dataset:
    """Return `data` with the model's class indices, and without its training samples in the test split."""
    name = model.reference or "The model"
    if isinstance(model, PipelineClassifier):
        check_domain(model, name, data.domain)  # it accepts any shape, so no later call would raise an error
        data = convert_image_unit(data, model)
    if _describe_mismatch(model, data.domain):
        return data  # using it with this model raises an error that names the shapes
    if not math.isclose(factor := model.domain.get_unit_factor(data.domain), 1, rel_tol=1e-4):
        options = " and with preparation='none'" if isinstance(model, PipelineClassifier) else ""
        raise FeintError(
            f"The data's unit of length is {factor:g} times that of {name}. Load the data without `like`{options}, "
            "then the model with feint.load_model(path, domain=data.domain), which converts its inputs."
        )
    data = align_dataset({name: model}, data, needs_labels=False).data
    model = adapt_model(model, data.domain)
    if "training_sample_keys" not in model.metadata or not len(data.test):
        return data
    is_training_sample = data.test.map_batches(model.find_training_samples).numpy()
    notes = (
        [f"{count} test samples are left out: {name} was trained on them."]
        if (count := is_training_sample.sum())
        else []
    )
    return replace(data, test=data.test[~is_training_sample], notes=[*data.notes, *notes])


def align_without_data(name: str, model: Classifier) -> Alignment:
    """Pair a model with an empty data set of its own domain and classes, for a data-free method."""
    empty = Split.of(model.domain.get_input_statistics()[0][:0])
    return align_dataset({name: model}, Dataset("", model.domain, model.class_names, empty, empty, empty))


def align_models(
    models: Mapping[str, Classifier],
    domain: Domain,
    description: DataDescription,
    shared_names: Sequence[str] | None = None,
) -> dict[str, AlignedModel]:
    """Compare every model with described data.

    Args:
        models: The models, by the names that messages use.
        domain: The data's domain.
        description: The data as they were read.
        shared_names: The numbering that results use; by default the first model's.
    """
    output_names = {}
    for name, model in models.items():
        check_domain(model, name, domain)
        _check_source(model, name, description)
        output_names[name] = _get_output_names(model, name, description)
    if shared_names is None:
        shared_names = next((names for names in output_names.values() if not is_numbering(names)), None)
        shared_names = shared_names or next(iter(output_names.values()), [])
    aligned = {}
    for name, names in output_names.items():
        class_map = ClassMap.from_names(name, shared_names, names)
        if _is_positional(description, names) and _is_positional(description, shared_names):
            _check_same_positions(class_map, description)
            class_map = ClassMap(name, tuple(shared_names))
        aligned[name] = AlignedModel(name, adapt_model(models[name], domain), class_map)
    return aligned


def check_domain(model: Classifier, name: str, domain: Domain) -> None:
    """Raise `FeintError` if `model` cannot read inputs of `domain`."""
    if reason := _describe_mismatch(model, domain):
        advice = suggest_other_source(model)
        raise FeintError(f"{name} does not fit the data: {reason}." + (f" It {advice}." if advice else ""))


def adapt_model(model: Classifier, domain: Domain | None) -> Classifier:
    """Return a classifier that runs `model` on inputs of `domain`, preparing them or converting their unit."""
    if domain is None or _describe_mismatch(model, domain):
        return model
    if (pipeline_model := find_pipeline_model(model, domain)) is not None:
        return pipeline_model.with_domain(domain)
    factor = model.domain.get_unit_factor(domain)
    if not math.isclose(factor, 1, rel_tol=1e-4):
        return RescaledClassifier(model, model.domain.convert_unit(domain), factor)
    source = model.metadata.get("source")
    if not (isinstance(source, dict) and source.get("imported")) or model.domain == domain:
        return model
    # A checkpoint does not store the mean pose, which priors and bone lengths need.
    return model.with_module(model.module, domain)


def _describe_mismatch(model: Classifier, domain: Domain) -> str | None:
    if (pipeline_model := find_pipeline_model(model, domain)) is not None:
        return describe_pipeline_mismatch(pipeline_model, domain)
    return model.domain.describe_mismatch(domain)


def _check_source(model: Classifier, name: str, description: DataDescription) -> None:
    trained_on: dict[str, Any] = model.metadata.get("data", {})
    expected_joints, actual_joints = trained_on.get("joint_names"), description.joint_names
    if expected_joints and actual_joints:
        for index, (expected, actual) in enumerate(zip(expected_joints, actual_joints, strict=True)):
            if normalize_name(expected) != normalize_name(actual):
                raise FeintError(f"{name} expects joint {index} to be '{expected}', and the data have '{actual}'.")
    protocol = trained_on.get("protocol")
    if _is_other_split(model, trained_on.get("format"), _get_split_rule(protocol), description):
        raise FeintError(
            f"{name} was trained under protocol {protocol or 'default'}, and the data's is {description.protocol}, "
            "whose test split holds part of its training set. Choose the protocol that all models were trained under."
        )


def _is_other_split(model: Classifier, format: str | None, expected: str | None, data: DataDescription) -> bool:
    actual = _get_split_rule(data.protocol)
    if {expected, actual} & set(FILE_SPLITS):
        # Any files may be given under these. Only a model that lists no training samples relies on the rule.
        return "training_sample_keys" not in model.metadata and (format, expected, actual) == (
            data.format,
            None,
            "by-name",
        )
    if expected is None and format in ("ntu", "pyskl") and actual in NTU_SPLITS:
        expected = "xsub"  # version 0.3.1 stored no default protocol
    is_same_data_set = format == data.format or {expected, actual} <= set(NTU_SPLITS)
    return None not in (expected, actual) and expected != actual and is_same_data_set


def _get_split_rule(protocol: str | None) -> str | None:
    """NTU 60 and NTU 120 put the subjects that they share on the same sides."""
    if protocol is None or protocol in CLASS_LIST_PROTOCOLS:
        return None
    return re.sub(r"(?<=[a-z])(60|120)$", "", protocol.lower())


def _get_output_names(model: Classifier, name: str, description: DataDescription) -> list[str]:
    """Name each of the model's outputs, and check that they cover the data's classes."""
    stated, data_names, count = model.class_names, description.class_names, model.class_count
    used_names = [data_names[index] for index in description.used_classes]
    numbers = [str(index) for index in range(count)]
    if stated and len(stated) != count:
        raise FeintError(f"{name} has {count} outputs, and {len(stated)} class_names.")
    if is_numbering(data_names):
        return stated or numbers
    if not is_numbering(stated):
        indices = match_classes(data_names, stated)
        if missing := [data_names[index] for index in description.used_classes if indices[index] == UNKNOWN_CLASS]:
            raise FeintError(
                f"{name} has no class named '{missing[0]}' ({len(missing)} of the data's classes are unknown to it). "
                f"Its classes are: {_list_names(stated)}. Rename the data's classes, or leave those out."
            )
        return stated
    if set(used_names) <= set(numbers) and (stated or count != len(data_names)):
        return numbers
    if is_imagenet(data_names) and count < len(data_names):
        if count != len(used_names):
            raise FeintError(
                f"{name} has {count} outputs, and the data have {len(used_names)} ImageNet synsets. For a model "
                "trained on a subset, name its outputs: feint.Classifier(module, domain, class_names=SYNSETS)."
            )
        return used_names  # sorted by synset, as torchvision's ImageFolder numbers them
    if count > len(data_names) and description.format in FORMATS_WITH_OPEN_CLASS_LIST and not is_imagenet(data_names):
        raise FeintError(
            f"{name} has {count} outputs and does not name them, and the data have {len(data_names)} classes, so "
            "their indices may be shifted. Name the outputs: feint.Classifier(module, domain, class_names=NAMES)."
        )
    return [*data_names, *numbers[len(data_names) :]]


def _is_other_task(model: Classifier, description: DataDescription) -> bool:
    data_names = description.class_names
    if is_numbering(data_names):
        return False
    if is_numbering(model.class_names):
        return model.class_count not in (len(data_names), len(description.used_classes)) and not is_imagenet(data_names)
    indices = match_classes(data_names, model.class_names)
    return all(indices[index] == UNKNOWN_CLASS for index in description.used_classes)


def _is_positional(description: DataDescription, names: Sequence[str]) -> bool:
    """Return whether the data's labels are plain indices into `names`, and not names that happen to be numbers."""
    used_names = {str(index) for index in description.used_classes}
    are_names = bool(used_names) and used_names <= set(names) and not is_numbering(names)
    return is_numbering(description.class_names) and not are_names


def _check_same_positions(class_map: ClassMap, description: DataDescription) -> None:
    for shared_index, model_index in enumerate(class_map.model_indices or () if description.used_classes else ()):
        if model_index not in (shared_index, UNKNOWN_CLASS):
            raise FeintError(
                f"{class_map.model_name} has '{class_map.shared_names[shared_index]}' as class {model_index}, and "
                f"another model as class {shared_index}. The data do not name their classes, so add class_names."
            )


def _relabel(data: Dataset, indices: Sequence[int]) -> Dataset:
    table = np.array([*indices, UNLABELED])  # the last entry keeps unlabeled samples so
    splits = {name: getattr(data, name) for name in ("train", "validation", "test")}
    return replace(data, **{name: replace(split, labels=table[split.labels]) for name, split in splits.items()})


def _list_names(names: Sequence[str], limit: int = 12) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
