"""Writing a study's catalog, from which `feint export` reads its samples, perturbations and models."""

from pathlib import Path

import torch
from torch import Tensor

from feint.attacks import Attack
from feint.errors import FeintError
from feint.evaluation.sample_sources import SampleSources
from feint.evaluation.study_catalog import CATALOG_PATH, CatalogIndex, CatalogRow
from feint.storage.artifact import load_artifact, load_if_valid
from feint.storage.atomic import write_text
from feint.storage.cache import get_cache_directory
from feint.storage.hashing import hash_json
from feint.storage.streaming import CHUNK_SIZE, load_chunked, save_chunked
from feint.storage.tensors import ChunkedTensor
from feint.study.grid import Row
from feint.study.runner import RowTasks, Runner
from feint.workflows.attack import describe_attack, describe_samples, draw_targets, sum_shard_costs


def write_catalog(runner: Runner, output_directory: Path) -> None:
    """Index the results of a runner whose tasks have run, and store what they lack: clean samples and models."""
    index_path = output_directory / CATALOG_PATH
    rows = [_describe_row(runner, row, tasks) for row, tasks in runner.rows.items() if tasks.error is None]
    index = CatalogIndex(
        rows=rows,
        samples_file_name=_save_samples(runner, index_path.parent) if runner.study.attacks else None,
        model_file_names=_copy_models(runner, index_path.parent),
    )
    write_text(index_path, index.model_dump_json())
    for path in index_path.parent.glob("[!.]*.safetensors"):
        if path.name not in (index.samples_file_name, *index.model_file_names.values()):
            path.unlink()


def _describe_row(runner: Runner, row: Row, tasks: RowTasks) -> CatalogRow:
    metadata = None
    if isinstance(row.method, Attack):
        surrogates = {name: runner.inputs.models[name] for name in row.surrogates}
        cost = sum_shard_costs([runner.executor[task].metadata for task in tasks.perturbing], len(runner.samples))
        metadata = describe_attack(row.method, surrogates, row.budget) | cost
    file_names = [task.path.name for task in tasks.perturbing]
    return CatalogRow(
        attack=row.label, surrogate=row.surrogate, eps=row.budget.eps, file_names=file_names, metadata=metadata
    )


def _save_samples(runner: Runner, directory: Path) -> str:
    samples, study, metadata = runner.samples, runner.study, describe_samples(runner.inputs)
    sources = SampleSources.from_split(samples)
    targeting = (runner.class_count, study.seed) if study.targeted else None
    path = directory / f"{hash_json(samples.fingerprint, sources.model_dump(), metadata, targeting)}.safetensors"
    try:
        load_chunked(path, "samples")
    except FeintError:  # missing or corrupt
        shape = (len(samples), *runner.data.domain.shape)
        clean = ChunkedTensor(torch.float32, shape, lambda: (x for x, _ in samples.batches(CHUNK_SIZE)))
        tensors: dict[str, Tensor | ChunkedTensor] = {"clean": clean, "labels": samples.y}
        tensors |= {} if targeting is None else {"targets": draw_targets(samples, *targeting)}
        save_chunked(path, "samples", tensors | sources.to_tensors(), metadata)
    return path.name


def _copy_models(runner: Runner, directory: Path) -> dict[str, str]:
    """Copy the trained and imported models from the cache, which may be cleared or be on another machine."""
    file_names = {}
    for name, model in runner.models.items():
        cache_path = Path(model.reference)
        if model.is_ready and cache_path.parent == get_cache_directory("models"):
            if load_if_valid(directory / cache_path.name, "model") is None:
                load_artifact(cache_path, "model").save(directory / cache_path.name)
            file_names[name] = cache_path.name
    return file_names
