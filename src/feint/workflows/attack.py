"""Running a per-sample attack: in shards that survive a kill, with memory that follows the batch."""

import functools
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import feint
from feint.attacks import Attack
from feint.core.budget import Budget
from feint.core.criterion import random_targets
from feint.core.dataset import Split
from feint.core.tensor_ops import concatenate_batches
from feint.errors import FeintError
from feint.evaluation.attack_file import AttackFile
from feint.evaluation.results import NO_SURROGATE, Results, round_pass_count
from feint.evaluation.sample_sources import SampleSources
from feint.evaluation.scoring import score_attack_file
from feint.image.codec import ImageFileStore
from feint.image.export import list_export_names, round_to_levels, write_png_files
from feint.loading.alignment import AlignedModel, Alignment
from feint.loading.methods import describe_method
from feint.models.inference import InferenceModel, optimize_for_inference
from feint.progress import track_progress
from feint.storage.artifact import Artifact, load_artifact, load_or_compute
from feint.storage.atomic import lock_path
from feint.storage.cache import get_cache_directory
from feint.storage.hashing import hash_json
from feint.storage.outputs import check_output_path
from feint.storage.streaming import save_chunked
from feint.storage.tensors import ChunkedTensor, hash_tensors
from feint.workflows.inputs import prepare_victims


def attack_to_file(
    attack: Attack,
    inputs: Alignment,
    budget: Budget,
    output_path: Path,
    *,
    sample_count: int | None = None,
    target: str | None = None,
    export_directory: Path | None = None,
    checks: bool = True,
    force: bool = False,
) -> Results:
    """Attack test samples, save them, and score the saved file on the surrogates. A repeated call resumes.

    Args:
        attack: The attack. Its seed also chooses the samples and any random targets.
        inputs: The surrogates and the data.
        budget: The bound on each perturbation, in the data's units.
        output_path: The attack file to write.
        sample_count: The size of a seeded subset of the test split; all of it by default.
        target: A class name or number, or "random" for a random other class for each sample.
        export_directory: Where to write PNG files. The saved samples are then rounded to 8 bits as well.
        checks: Whether to run the clean-accuracy check.
        force: Whether existing PNG files may be overwritten.
    """
    data, surrogates = inputs.data, list(inputs.models.values())
    data.domain.check_budget(budget)
    check_ensemble(surrogates)
    target_class = None if target in (None, "random") else inputs.resolve_class(str(target))
    samples = data.test.sample(sample_count, attack.seed)
    samples = samples[samples.labels != target_class]
    if not len(samples) or not samples.is_labeled:
        raise FeintError("The data have no labeled test samples to attack, other than of the target class.")
    export_paths = [] if export_directory is None else _list_export_paths(samples, export_directory, force)
    victims, models = prepare_victims(surrogates, data.test, are_surrogates=True, checks=checks)

    tensors: dict[str, Tensor] = {"labels": samples.y}
    if target_class is not None:
        tensors["targets"] = torch.full_like(samples.y, target_class)
    elif target is not None:
        tensors["targets"] = draw_targets(samples, surrogates[0].model.class_count, attack.seed)
    key = hash_json(
        feint.__version__,
        describe_method(attack),
        [surrogate.model.cache_key for surrogate in surrogates],
        [samples.fingerprint, data.train.fingerprint if attack.requires_fit else None, hash_tensors(tensors)],
        [budget.norm, budget.eps, bool(export_paths)],
    )
    directory = get_cache_directory("attacks") / key
    with lock_path(directory):
        shard_paths, cost = _attack_shards(
            attack, surrogates, data.train, samples, tensors.get("targets"), budget, directory, bool(export_paths)
        )
        shape = (len(samples), *data.domain.shape)
        chunked = {name: _concatenate_shards(shard_paths, name, shape) for name in ("clean", "adversarial")}
        metadata = describe_attack(attack, inputs.models, budget) | describe_samples(inputs) | cost
        tensors |= SampleSources.from_split(samples).to_tensors()
        save_chunked(output_path, "attack", tensors | chunked, metadata)
        if export_paths:
            write_png_files(chunked["adversarial"].read_chunks(), export_paths)
        shutil.rmtree(directory)
    notes = [f"The rates are those of the PNG files in {export_directory}, rounded to 8 bits."] if export_paths else []
    records = score_attack_file(AttackFile.load(output_path), victims)
    return Results({"models": models, "notes": notes}, records)


def attack_samples(
    attack: Attack,
    surrogates: Sequence[AlignedModel],
    inference_models: Sequence[InferenceModel],
    samples: Split,
    budget: Budget,
    targets: Tensor | None,
) -> Artifact:
    """Attack one shard, whose labels and `targets` are shared class indices.

    Returns:
        The tensors `clean` and `adversarial`, with the metadata that `sum_shard_costs` reads.
    """
    x, class_map = samples.x, surrogates[0].class_map
    targets = None if targets is None else class_map.to_model(targets)
    result = attack.run(inference_models, x, class_map.to_model(samples.y), budget, targets)
    cost = {"passes": result.gradient_passes * len(x), "without_gradient": result.zero_gradient_count}
    return Artifact("shard", {"clean": x, "adversarial": result.adversarial}, cost)


def fit_attack(attack: Attack, surrogates: Sequence[AlignedModel], train: Split) -> Attack:
    """Return `attack` prepared for the surrogates, on training data labeled with shared class indices."""
    return attack.fit([surrogate.model for surrogate in surrogates], surrogates[0].relabel(train))


def sum_shard_costs(shards: Sequence[Mapping[str, Any]], sample_count: int) -> dict[str, float]:
    """Return `gradient_passes`, for each sample, and `without_gradient` from the metadata of all shards."""
    return {
        "gradient_passes": round_pass_count(sum(shard["passes"] for shard in shards) / sample_count),
        "without_gradient": sum(shard["without_gradient"] for shard in shards),
    }


def draw_targets(samples: Split, class_count: int, seed: int) -> Tensor:
    """Draw a random other class for each sample, a batch at a time."""
    return concatenate_batches((random_targets(x, y, class_count, seed) for x, y in samples.batches(64)), len(samples))


def check_ensemble(surrogates: Sequence[AlignedModel]) -> None:
    """Raise `FeintError` unless the surrogates' logits can be averaged."""
    for other in surrogates[1:]:
        if other.class_map.model_indices != surrogates[0].class_map.model_indices:
            raise FeintError(
                f"{surrogates[0].name} and {other.name} do not have the same classes in the same order, so they "
                "cannot form an ensemble."
            )


def describe_attack(attack: Attack, surrogates: Mapping[str, AlignedModel], budget: Budget) -> dict[str, Any]:
    """Return the part of an attack file's metadata that states how the samples were perturbed."""
    models = [] if attack.is_control else [aligned.model for aligned in surrogates.values()]
    return {
        "method": type(attack).__name__,
        "options": attack.model_dump(mode="json"),
        "norm": budget.norm,
        "eps": budget.eps,
        "surrogate": "+".join(Path(name).name for name in surrogates) if models else NO_SURROGATE,
        "white_box": [model.fingerprint for model in models],
        "surrogates": sorted({key for model in models for key in model.weight_hashes}),
    }


def describe_samples(inputs: Alignment) -> dict[str, Any]:
    """Return the part of an attack file's metadata that describes the data and the classes."""
    return {
        "domain": inputs.data.domain.model_dump(mode="json"),
        "data": inputs.description.model_dump(mode="json"),
        "class_names": list(inputs.data.class_names),
    }


def _attack_shards(
    attack: Attack,
    surrogates: Sequence[AlignedModel],
    train: Split,
    samples: Split,
    targets: Tensor | None,
    budget: Budget,
    directory: Path,
    quantize: bool,
) -> tuple[list[Path], dict[str, float]]:
    inference_models = [optimize_for_inference(s.model, samples[:2].x, attack.get_precision()) for s in surrogates]
    fitted, min_size = fit_attack(attack, surrogates, train), attack.get_shard_size()
    size = min_size * max(inference_models[0].chunk_size // min_size, 1)  # large enough to fill a GPU

    def compute_shard(indices: slice) -> Artifact:
        shard_targets = None if targets is None else targets[indices]
        shard = attack_samples(fitted, surrogates, inference_models, samples[indices], budget, shard_targets)
        if not quantize:
            return shard
        rounded = round_to_levels(shard.tensors["clean"], shard.tensors["adversarial"], budget)
        return replace(shard, tensors={**shard.tensors, "adversarial": rounded})

    paths, costs = [], []
    with track_progress("Attacking", len(samples)) as update:
        for start in range(0, len(samples), size):
            paths.append(directory / f"{start}-{size}.safetensors")
            compute = functools.partial(compute_shard, slice(start, start + size))
            costs.append(load_or_compute(paths[-1], "shard", compute).metadata)
            update(start + size)
    return paths, sum_shard_costs(costs, len(samples))


def _concatenate_shards(paths: Sequence[Path], name: str, shape: tuple[int, ...]) -> ChunkedTensor:
    return ChunkedTensor(torch.float32, shape, lambda: (load_artifact(path, "shard").tensors[name] for path in paths))


def _list_export_paths(samples: Split, directory: Path, force: bool) -> list[Path]:
    if not isinstance(samples.inputs, ImageFileStore):
        raise FeintError("--export writes image files. For other samples, run `feint export` on the attack file.")
    paths = [directory / name for name in list_export_names([samples.inputs.paths[row] for row in samples.rows])]
    for path in paths:
        check_output_path(path, force)
    return paths
