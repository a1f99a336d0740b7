"""The units of a study's work. Each result is stored under a hash of everything that determines it."""

import functools
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

import feint
from feint.attacks import Attack, Noise
from feint.core.budget import Budget
from feint.core.dataset import Dataset, Split
from feint.core.domain import Domain
from feint.core.tensor_ops import concatenate_batches
from feint.evaluation.distortion import DistortionMeter
from feint.evaluation.landscape import Landscape
from feint.evaluation.scoring import BATCH_SIZE
from feint.loading.methods import describe_method
from feint.loading.perturbations import restore_perturbation
from feint.runtime.device import describe_hardware
from feint.runtime.rng import hash_samples
from feint.storage.artifact import Artifact, load_artifact, load_or_compute
from feint.storage.hashing import hash_json
from feint.study.model_cache import ModelRef
from feint.universal import UniversalAttack
from feint.workflows.attack import attack_samples, draw_targets, fit_attack
from feint.workflows.landscape import measure_landscape
from feint.workflows.train import TrainingJob
from feint.workflows.universal import fit_perturbation


@dataclass(frozen=True, eq=False)
class Task(ABC):
    """A unit of work whose result is one file in `directory`. Progress and dry runs show its `label`."""

    directory: Path
    label: str

    kind: ClassVar[str] = "task"

    @abstractmethod
    def list_key_fields(self) -> list[Any]:
        """Return everything that the result depends on, as JSON."""

    @abstractmethod
    def compute_artifact(self) -> Artifact:
        """Do the work."""

    @abstractmethod
    def estimate_passes(self) -> dict[str, float]:
        """Estimate the gradient passes of each model, by name.

        A prediction counts as one too: it is half the work, at half the speed.
        """

    @functools.cached_property
    def path(self) -> Path:
        """The result's file."""
        key = hash_json(feint.__version__, type(self).__name__, self.list_key_fields())
        return self.directory / f"{key}.safetensors"

    @property
    def checkpoint_path(self) -> Path:
        """Where a long task saves its progress."""
        return self.path.with_suffix(".partial")

    def load_or_compute(self) -> Artifact:
        """Return the stored result, computing it first if no process has."""

        def compute_with_timing() -> Artifact:
            start_time, result = time.perf_counter(), self.compute_artifact()
            provenance = {"seconds": time.perf_counter() - start_time, "hardware": describe_hardware()}
            return replace(result, metadata={**result.metadata, **provenance})

        result = load_or_compute(self.path, self.kind, compute_with_timing)
        self.checkpoint_path.unlink(missing_ok=True)
        return result

    def load_tensors(self) -> dict[str, Tensor]:
        """Return the tensors of the stored result."""
        return dict(load_artifact(self.path, self.kind).tensors)


@dataclass(frozen=True, eq=False)
class TrainTask(Task):
    """Trains a model. Its result is stored in the cache, where other studies find it."""

    job: TrainingJob
    data: Dataset
    name: str

    kind = "model"

    @functools.cached_property
    def path(self) -> Path:
        return self.job.get_cache_path(self.data)

    def list_key_fields(self) -> list[Any]:
        return [self.path.stem]

    def compute_artifact(self) -> Artifact:
        self.job.load_or_train(self.data)
        return load_artifact(self.path, self.kind)

    def load_or_compute(self) -> Artifact:
        return self.compute_artifact()  # the job locks and stores its own result

    def estimate_passes(self) -> dict[str, float]:
        return {self.name: self.job.estimate_gradient_passes(len(self.data.train))}


@dataclass(frozen=True, eq=False)
class FitAttackTask(Task):
    """Post-trains for an attack before its shards run in parallel, so that they find the result in the cache."""

    attack: Attack
    models: tuple[ModelRef, ...]
    train: Split

    def list_key_fields(self) -> list[Any]:
        return [describe_method(self.attack), [model.key_fields for model in self.models], self.train.fingerprint]

    def compute_artifact(self) -> Artifact:
        fit_attack(self.attack, [model.load_aligned() for model in self.models], self.train)
        return Artifact(self.kind, {}, {})

    def estimate_passes(self) -> dict[str, float]:
        return {model.name: self.attack.estimate_fit_passes(len(self.train)) for model in self.models}


@dataclass(frozen=True, eq=False)
class AttackTask(Task):
    """Attacks one shard of the samples.

    Attributes:
        train: The training split, if the attack requires fitting.
        random_targets: For a targeted study, the class count and the seed from which targets are drawn.
    """

    attack: Attack
    models: tuple[ModelRef, ...]
    train: Split | None
    samples: Split
    budget: Budget
    random_targets: tuple[int, int] | None

    def list_key_fields(self) -> list[Any]:
        data = [self.samples.fingerprint, None if self.train is None else self.train.fingerprint, self.random_targets]
        models = [model.key_fields for model in self.models]
        return [describe_method(self.attack), models, data, self.budget.norm, self.budget.eps]

    def compute_artifact(self) -> Artifact:
        surrogates = [model.load_aligned() for model in self.models]
        inference_models = [model.load_surrogate(self.attack.get_precision(), self.samples) for model in self.models]
        targets = None if self.random_targets is None else draw_targets(self.samples, *self.random_targets)
        attack = self.attack if self.train is None else fit_attack(self.attack, surrogates, self.train)
        shard = attack_samples(attack, surrogates, inference_models, self.samples, self.budget, targets)
        return Artifact(self.kind, {"adversarial": shard.tensors["adversarial"]}, shard.metadata)

    def estimate_passes(self) -> dict[str, float]:
        total = len(self.samples) * self.attack.estimate_gradient_passes(len(self.models))
        return {model.name: total / len(self.models) for model in self.models}


@dataclass(frozen=True, eq=False)
class FitUniversalTask(Task):
    """Fits one universal perturbation."""

    method: UniversalAttack
    model: ModelRef
    train: Split
    budget: Budget

    kind = "perturbation"

    def list_key_fields(self) -> list[Any]:
        data = None if self.method.is_data_free else self.train.fingerprint
        return [describe_method(self.method), self.model.key_fields, data, self.budget.norm, self.budget.eps]

    def compute_artifact(self) -> Artifact:
        surrogate = self.model.load_aligned()
        return fit_perturbation(self.method, surrogate, self.train, self.budget, self.checkpoint_path).to_artifact()

    def estimate_passes(self) -> dict[str, float]:
        return {self.model.name: self.method.passes}


@dataclass(frozen=True, eq=False)
class InputVariant:
    """The samples as a victim gets them: clean, noisy, attacked shard by shard, or under one perturbation.

    Attributes:
        noise: The control to add, and its budget.
        paths: The results of the attack's shards, or of the one universal fit.
        checksums: Their checksums.
    """

    samples: Split
    domain: Domain
    noise: tuple[Noise, Budget] | None = None
    paths: tuple[Path, ...] = ()
    checksums: tuple[str, ...] = ()
    is_universal: bool = False

    @property
    def is_clean(self) -> bool:
        """Whether the samples are unperturbed."""
        return self.noise is None and not self.paths

    def list_key_fields(self) -> list[Any]:
        """Return everything that the inputs depend on, as JSON."""
        noise = self.noise and [self.noise[0].model_dump(), self.noise[1].norm, self.noise[1].eps]
        return [self.samples.fingerprint, self.domain.model_dump(mode="json"), noise, self.checksums]

    def iterate_pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield batches of clean inputs, each with its perturbed version."""
        if self.is_universal:
            perturbation = restore_perturbation(load_artifact(self.paths[0], "perturbation"), self.paths[0])
            yield from ((x, perturbation(x)) for x, _ in self.samples.batches(BATCH_SIZE))
        elif self.paths:
            start = 0
            for path in self.paths:
                adversarial = load_artifact(path, AttackTask.kind).tensors["adversarial"]
                yield self.samples[start : start + len(adversarial)].x, adversarial
                start += len(adversarial)
        else:
            for x, _ in self.samples.batches(BATCH_SIZE):
                yield x, x if self.noise is None else self.noise[0].add_noise(x, self.domain, self.noise[1])


@dataclass(frozen=True, eq=False)
class PredictTask(Task):
    """Stores one victim's predictions, as its own class indices. For clean inputs, also its training samples."""

    victim: ModelRef
    inputs: InputVariant

    def list_key_fields(self) -> list[Any]:
        return [self.victim.cache_key, self.inputs.list_key_fields()]

    def compute_artifact(self) -> Artifact:
        model, samples = self.victim.load_victim().inference_model, self.inputs.samples
        batches = (model.predict(x) for _, x in self.inputs.iterate_pairs())
        tensors = {"classes": concatenate_batches(batches, len(samples))}
        if self.inputs.is_clean:
            tensors["is_training_sample"] = samples.map_batches(model.classifier.find_training_samples)
        return Artifact(self.kind, tensors, {})

    def estimate_passes(self) -> dict[str, float]:
        return {self.victim.name: len(self.inputs.samples)}


@dataclass(frozen=True, eq=False)
class DistortionTask(Task):
    """Checks the budget of the saved inputs, measures their distortion, and stores the first as an example."""

    inputs: InputVariant
    budget: Budget

    def list_key_fields(self) -> list[Any]:
        return [self.inputs.list_key_fields(), self.budget.norm, self.budget.eps]

    def compute_artifact(self) -> Artifact:
        meter, example, keys = DistortionMeter(self.inputs.domain), dict[str, Tensor](), list[int]()
        for clean, perturbed in self.inputs.iterate_pairs():
            self.budget.check_perturbation(perturbed.double() - clean, self.label)
            meter.add_batch(clean, perturbed)
            example = example or {"clean": clean[0], "perturbed": perturbed[0]}
            keys += hash_samples(clean) if self.inputs.is_universal else []
        tensors = example | {"keys": torch.tensor(keys, dtype=torch.long)}
        return Artifact(self.kind, tensors, {"distortion": meter.compute_means()})

    def estimate_passes(self) -> dict[str, float]:
        return {}


@dataclass(frozen=True, eq=False)
class LandscapeTask(Task):
    """Measures one model's loss landscape."""

    landscape: Landscape
    model: ModelRef
    train: Split

    def list_key_fields(self) -> list[Any]:
        return [describe_method(self.landscape), self.model.key_fields, self.train.fingerprint]

    def compute_artifact(self) -> Artifact:
        figure = measure_landscape(self.landscape, self.model.load_aligned(), self.train, self.checkpoint_path)
        return Artifact(self.kind, figure.tensors, {})

    def estimate_passes(self) -> dict[str, float]:
        return {self.model.name: self.landscape.grid**2 * min(self.landscape.samples, len(self.train)) / 2}
