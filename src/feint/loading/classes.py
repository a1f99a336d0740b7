"""Matching the classes of data sets, models and stored files by name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from feint.errors import FeintError
from feint.names import normalize_name
from feint.skeleton.ntu_actions import NTU_ACTION_DESCRIPTIONS
from feint.skeleton.readers.ntu import list_action_names

UNKNOWN_CLASS = -1
IMAGENET_CLASS_COUNT = 1000


def is_numbering(names: Sequence[str]) -> bool:
    """Return whether `names` are only "0", "1", ..., which is how classes without names are listed."""
    return all(name == str(index) for index, name in enumerate(names))


def is_imagenet(names: Sequence[str]) -> bool:
    """Return whether `names` are those of ImageNet-1k, in its order."""
    return len(names) == IMAGENET_CLASS_COUNT and (names[0], names[-1]) == ("tench", "toilet tissue")


def match_classes(source_names: Sequence[str], destination_names: Sequence[str]) -> list[int]:
    """Return each source class's index among the destination's, or `UNKNOWN_CLASS` if it has no single one."""
    if list(source_names) == list(destination_names):
        return list(range(len(source_names)))
    indices_by_key: dict[str, set[int]] = {}
    for index, keys in enumerate(_list_keys(destination_names)):
        for key in keys:
            indices_by_key.setdefault(key, set()).add(index)
    matches = []
    for index, keys in enumerate(_list_keys(source_names)):
        candidates = next((indices_by_key[key] for key in keys if key in indices_by_key), set())
        # Two classes of one name can be told apart only by their position.
        matches.append(index if index in candidates else min(candidates) if len(candidates) == 1 else UNKNOWN_CLASS)
    return matches


def _list_keys(names: Sequence[str]) -> list[tuple[str, ...]]:
    if len(names) in (60, 120):
        codes, descriptions = list_action_names(len(names)), NTU_ACTION_DESCRIPTIONS[: len(names)]
        if list(names) in (codes, descriptions):
            return [(normalize_name(code), text) for code, text in zip(codes, descriptions, strict=True)]
    if not is_imagenet(names):
        return [(normalize_name(name),) for name in names]
    from feint.image.imagenet import load_imagenet_classes

    return [(synset, normalize_name(name)) for synset, name in zip(load_imagenet_classes()[0], names, strict=True)]


@dataclass(frozen=True)
class ClassMap:
    """Translates between the class indices that a command's results use and one model's outputs."""

    model_name: str
    shared_names: tuple[str, ...]
    model_indices: tuple[int, ...] | None = None
    """The model's output for each shared class; None where the two numberings agree."""

    @classmethod
    def from_names(cls, model_name: str, shared_names: Sequence[str], model_names: Sequence[str]) -> Self:
        indices = tuple(match_classes(shared_names, model_names))
        is_identity = indices == tuple(range(len(model_names))) or not shared_names
        return cls(model_name, tuple(shared_names), None if is_identity else indices)

    def to_model(self, classes: Tensor) -> Tensor:
        """Translate labels or targets. Negative values, which mark unlabeled samples, pass through.

        Raises:
            FeintError: If the model lacks one of the classes.
        """
        if self.model_indices is None:
            return classes
        table = torch.tensor([*self.model_indices, UNKNOWN_CLASS])
        indices = table[classes.clamp(0, len(table) - 1)]
        if len(missing := classes[(classes >= 0) & (indices == UNKNOWN_CLASS)]):
            index = int(missing[0])
            name = self.shared_names[index] if index < len(self.shared_names) else index
            raise FeintError(f"{self.model_name} has no class '{name}'.")
        return indices.where(classes >= 0, classes)

    def translate(self, classes: Iterable[int]) -> list[int]:
        """Apply `to_model` to a group of classes."""
        return self.to_model(torch.tensor(list(classes), dtype=torch.long)).tolist()

    def from_model(self, predictions: Tensor) -> Tensor:
        """Translate predictions. Classes that only the model has get indices after the shared ones."""
        if self.model_indices is None or not predictions.numel():
            return predictions
        table = len(self.shared_names) + torch.arange(max(*self.model_indices, int(predictions.max()), 0) + 1)
        for shared_index, model_index in enumerate(self.model_indices):
            if model_index != UNKNOWN_CLASS:
                table[model_index] = shared_index
        return table[predictions.clamp_min(0)].where(predictions >= 0, predictions)
