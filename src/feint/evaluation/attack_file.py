"""Saved adversarial samples, read a batch at a time: Feint's own files, their exports and RobustBenchHAR's."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from feint.core.budget import Budget, Linf, make_budget
from feint.core.dataset import UNLABELED, Split
from feint.core.domain import Domain
from feint.errors import wrap_read_errors
from feint.evaluation.sample_sources import SampleSources
from feint.loading.alignment import DataDescription
from feint.loading.classes import UNKNOWN_CLASS, match_classes
from feint.loading.datasets import restore_domain
from feint.loading.perturbations import PUBLISHED_SUFFIXES
from feint.skeleton.networks.importing import BENCHMARK_DATASETS
from feint.skeleton.readers.arrays import ArrayFile, list_array_keys, to_integers
from feint.storage.artifact import read_header
from feint.storage.safe_load import load_torch
from feint.storage.streaming import CHUNK_SIZE, load_chunked, save_chunked, stack_rows
from feint.storage.tensors import ChunkedTensor

BENCHMARK_FILE_NAME = "transfer_adv_data.pt"
SAMPLE_KEYS = "x_clean", "x_test"  # the clean and the adversarial samples of an exported .npz file


@dataclass(frozen=True)
class AttackFile:
    """Clean and adversarial samples, which stay on disk, with their labels, their sources and any targets."""

    path: Path
    metadata: Mapping[str, Any]
    clean: ChunkedTensor
    adversarial: ChunkedTensor
    labels: Tensor
    targets: Tensor | None
    sources: SampleSources = field(default_factory=SampleSources)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Open a file of `feint attack`, its `.npz` export, or RobustBenchHAR's transfer_adv_data.pt."""
        if path.name == BENCHMARK_FILE_NAME:
            return cls._load_benchmark_file(path)
        if path.suffix.lower() == ".npz":
            return cls._load_exported_file(path)
        return cls.from_tensors(path, *load_chunked(path, "attack"))

    @classmethod
    def from_tensors(cls, path: Path, tensors: Mapping[str, ChunkedTensor], metadata: Mapping[str, Any]) -> Self:
        """Wrap the tensors `clean`, `adversarial` and `labels`, and the optional `targets` and `sources`."""
        with wrap_read_errors(path, "an attack file"):
            labels = torch.cat(list(tensors["labels"].read_chunks()))
            targets = torch.cat(list(tensors["targets"].read_chunks())) if "targets" in tensors else None
            sources = SampleSources.from_tensors(tensors, len(labels))
            return cls(path, metadata, tensors["clean"], tensors["adversarial"], labels, targets, sources)

    @classmethod
    def _load_exported_file(cls, path: Path) -> Self:
        keys = list_array_keys(path)
        with wrap_read_errors(path, "exported adversarial samples"):
            metadata = json.loads(ArrayFile(path, "metadata").read_array().item())
            labels = torch.tensor(to_integers(ArrayFile(path, "y_test").read_array(), None, path))
            if (shared_indices := _map_data_classes(metadata)) is not None:
                labels = torch.tensor(shared_indices)[labels]
            columns = {
                key: ArrayFile(path, key).read_array().reshape(len(labels)).tolist()
                for key in ("targets", "names_test", "lengths_test")
                if key in keys
            }
            shape = (len(labels), *restore_domain(metadata["domain"]).shape)
            clean, adversarial = (_open_array(ArrayFile(path, key), shape) for key in SAMPLE_KEYS)
            targets = torch.tensor(columns["targets"]).long() if "targets" in columns else None
            sources = SampleSources(names=columns.get("names_test"), frame_counts=columns.get("lengths_test"))
        return cls(path, metadata, clean, adversarial, labels, targets, sources)

    @classmethod
    def _load_benchmark_file(cls, path: Path) -> Self:
        with wrap_read_errors(path, "a saved pair of clips and labels"):
            (adversarial, classes), (clean, _) = load_torch(path), load_torch(path.with_name("original_data.pt"))
            clean, adversarial, labels = clean.detach().float(), adversarial.detach().float(), classes.long()
            eps = float(Linf(0).compute_norm(adversarial.double() - clean).max())
        targets = None
        if path.absolute().parent.name.startswith("targetAttack"):  # only this name tells labels from targets
            labels, targets = torch.full_like(labels, UNLABELED), labels
        domain = BENCHMARK_DATASETS["ntu60" if clean.shape[-1] == 2 else "hdm05"][0]
        metadata = {"method": path.name, "norm": "linf", "eps": eps, "domain": domain.model_dump()}
        return cls(path, metadata, _split_chunks(clean), _split_chunks(adversarial), labels, targets)

    @property
    def domain(self) -> Domain:
        """The domain of the samples."""
        return restore_domain(self.metadata["domain"])

    @property
    def budget(self) -> Budget:
        """The budget that the file states."""
        return make_budget(self.metadata["norm"], self.metadata["eps"])

    def restore_data_labels(self) -> tuple[list[int], list[str]]:
        """Return the labels and class names of the source data; `labels` uses the surrogate's class indices."""
        class_names, labels = DataDescription(**self.metadata.get("data", {})).class_names, self.labels.tolist()
        if (shared_indices := _map_data_classes(self.metadata)) is not None:
            data_indices = {shared_index: index for index, shared_index in enumerate(shared_indices)}
            labels = [data_indices[label] for label in labels]
        return labels, list(class_names)

    def save(self, path: Path) -> None:
        """Write the samples as a file of `feint attack`."""
        tensors: dict[str, Tensor | ChunkedTensor] = {"labels": self.labels, **self.sources.to_tensors()}
        tensors |= {} if self.targets is None else {"targets": self.targets}
        save_chunked(path, "attack", tensors | {"clean": self.clean, "adversarial": self.adversarial}, self.metadata)

    def iterate_pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield batches of clean samples, each with its adversarial examples."""
        return zip(self.clean.read_chunks(), self.adversarial.read_chunks(), strict=True)

    def read_pair(self, index: int) -> tuple[Tensor, Tensor]:
        """Return one clean sample and its adversarial example, each as a batch; empty ones past the end."""
        for clean, adversarial in self.iterate_pairs():
            if index < len(clean):
                return clean[index : index + 1], adversarial[index : index + 1]
            index -= len(clean)
        return torch.empty(0), torch.empty(0)

    def read_first_samples(self) -> Split:
        """Return the first batch of clean samples, with their labels."""
        x = next(iter(self.clean.read_chunks()))
        return Split.of(x, self.labels[: len(x)])


def is_attack_file(path: Path) -> bool:
    """Tell an attack's output from a universal perturbation."""
    if path.suffix.lower() == ".npz":
        return SAMPLE_KEYS[1] in list_array_keys(path)
    if path.suffix.lower() in PUBLISHED_SUFFIXES:
        return path.name == BENCHMARK_FILE_NAME
    return read_header(path, "attack", "perturbation")[0] == "attack"


def _map_data_classes(metadata: Mapping[str, Any]) -> list[int] | None:
    """Return the file's class index for each class of the source data; None if the labels were used unchanged."""
    description = DataDescription(**metadata.get("data", {}))
    indices = match_classes(description.class_names, metadata.get("class_names", []))
    return indices if indices and all(indices[index] != UNKNOWN_CLASS for index in description.used_classes) else None


def _open_array(array: ArrayFile, shape: tuple[int, ...]) -> ChunkedTensor:
    return stack_rows(array.check_shape(str(shape), *shape), lambda: map(torch.tensor, array.iterate_rows()))


def _split_chunks(tensor: Tensor) -> ChunkedTensor:
    return ChunkedTensor(tensor.dtype, tuple(tensor.shape), lambda: tensor.split(CHUNK_SIZE))
