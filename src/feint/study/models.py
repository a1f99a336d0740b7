"""Loading a study's data, and loading, importing or training its models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from pydantic import Field
from torch import nn

from feint.config import Config
from feint.core.dataset import Dataset
from feint.errors import FeintError, make_unknown_name_error
from feint.loading.alignment import AlignedModel, check_domain
from feint.loading.checkpoints import import_model
from feint.loading.datasets import has_pipeline, read_dataset
from feint.loading.model_files import MODEL_SUFFIXES
from feint.loading.models import (
    ModelSpec,
    is_code_reference,
    is_loader_reference,
    load_for_data,
    load_self_describing,
    save_model,
)
from feint.models.adapter import AUTO_LAYOUT
from feint.models.classifier import Classifier
from feint.skeleton.domain import require_skeleton_domain
from feint.skeleton.pipeline import Preparation
from feint.skeleton.pipeline_data import prepare_dataset
from feint.skeleton.readers.base import DataOptions
from feint.storage.cache import get_cache_directory
from feint.study.executors import DryRunExecutor, Executor
from feint.study.model_cache import ModelRef
from feint.study.spec import Names, Options, Study
from feint.study.tasks import TrainTask
from feint.workflows.train import TrainingJob, describe_source

PREPARATION_KEYS = ("frames", "preparation")


class ModelSource(Config):
    """The keys of a [models.NAME] table that are not training options."""

    display_name = "model"

    load: str | None = None
    """What `load_model` takes: a file, "LOADER:NAME" or "package.module:function"."""
    input_layout: str = AUTO_LAYOUT
    """With `load`, the axes that the model takes, such as "NHWC" or "N,T,V*C"."""
    checkpoint: Names = Field(default_factory=list)
    """With `--checkpoints`, the RobustBenchHAR files to import in place of training."""
    tasar_heads: Names = Field(default_factory=list)
    """TASAR's head and SWAG files, to import with the checkpoint."""
    beat_heads: Names = Field(default_factory=list)
    """BEAT's head files, to import with the checkpoint."""


@dataclass(frozen=True)
class StudyModel:
    """One of the study's models. If its training failed or is still to come, `model` is an untrained placeholder."""

    spec: ModelSpec
    model: Classifier
    is_ready: bool = True
    error: str | None = None

    def make_ref(self, aligned: AlignedModel, data: Dataset) -> ModelRef:
        """Return what a task needs to load this model for `data`."""
        model = aligned.model
        keys = (model.fingerprint, model.cache_key) if self.is_ready else (Path(self.spec.reference).stem,) * 2
        return ModelRef(self.spec.pin_inferred(model), *keys, data.domain, aligned.class_map, aligned.name)


def read_study_data(table: Options, base_directory: Path, like: list[Classifier]) -> Dataset:
    """Read the data set of a study's [data] table, in the form that the models in `like` expect."""
    if not isinstance(table.get("path"), str):
        raise FeintError("The study names no data. Pass --data PATH, or set 'path' under [data].")
    options = {
        key: base_directory / str(value) if key == "ignore" else value for key, value in table.items() if key != "path"
    }
    return read_dataset(base_directory / Path(table["path"]).expanduser(), like=like, **options)


def load_study_inputs(
    study: Study, base_directory: Path, executor: Executor, trust_model_code: bool
) -> tuple[Dataset, dict[str, StudyModel]]:
    """Return the data and every model, trained if necessary.

    The data are prepared as the first loaded model expects. If any model has a pipeline, they are raw clips, and the
    study's `frames` and `preparation` apply to the clips that its other models are trained on.
    """
    parsed = {name: _parse_model_table(name, table, study, base_directory) for name, table in study.models.items()}
    specs = {
        name: ModelSpec(source, source_keys.input_layout, trust_model_code)
        for name, (source_keys, source) in parsed.items()
        if isinstance(source, str)
    }
    loaded = load_self_describing(specs.values())
    has_jobs = any(isinstance(source, TrainingJob) for _, source in parsed.values())
    if has_jobs and any(map(has_pipeline, loaded.values())):
        data, training_data = _read_raw_and_prepared_data(study.data, base_directory, list(loaded.values()))
    else:
        data = training_data = read_study_data(study.data, base_directory, list(loaded.values()))

    sources: dict[str, str | TrainTask] = {}
    for name, (source_keys, source) in parsed.items():
        if isinstance(source, str):
            sources[name] = source
            if specs[name] in loaded and has_pipeline(loaded[specs[name]]):
                check_domain(loaded[specs[name]], name, data.domain)  # before any training
        elif study.checkpoints is not None and source_keys.checkpoint:
            sources[name] = _import_checkpoint(
                source_keys, source, base_directory / Path(study.checkpoints).expanduser(), data
            )
        else:
            require_skeleton_domain(data.domain, f"Training {source.network}")
            sources[name] = TrainTask(Path(), f"train {name}", source, training_data, name)
    executor.complete_tasks("Training", [source for source in sources.values() if isinstance(source, TrainTask)])

    models = {}
    for name, origin in sources.items():
        if isinstance(origin, TrainTask) and (
            executor[origin].error or (isinstance(executor, DryRunExecutor) and origin in executor.computed)
        ):
            models[name] = _make_placeholder(origin, executor[origin].error)
            continue
        spec = specs.get(name) or ModelSpec(str(origin.path) if isinstance(origin, TrainTask) else origin)
        models[name] = StudyModel(spec, load_for_data(spec, data, loaded))
    return data, models


def _read_raw_and_prepared_data(
    table: Options, base_directory: Path, like: list[Classifier]
) -> tuple[Dataset, Dataset]:
    """Return the raw clips that a study attacks, and the same clips prepared for the models that it trains."""
    common_table = {key: value for key, value in table.items() if key not in PREPARATION_KEYS}
    options = DataOptions(**{key: table[key] for key in PREPARATION_KEYS if key in table})
    is_table_raw = options.preparation == "none"
    raw_data = read_study_data(table if is_table_raw else common_table, base_directory, like)
    options = DataOptions() if is_table_raw else options
    domain = require_skeleton_domain(raw_data.domain, "A model with a pipeline")
    # Reading for a model of the prepared domain gives the same split, and the cache entries of `feint train`.
    trained_model = Classifier(
        nn.Identity(),
        domain.replace(frames=options.frames, preparation=options.preparation),
        metadata={"data": describe_source(raw_data)},
        input_layout=None,
    )
    prepared_data = read_study_data(common_table, base_directory, [trained_model])
    if getattr(prepared_data.domain, "preparation", None) is None:  # arrays, which their reader leaves unchanged
        prepared_data = prepare_dataset(raw_data, cast(Preparation, options.preparation), options.frames)
    return raw_data, prepared_data


def _parse_model_table(
    name: str, table: Options, study: Study, base_directory: Path
) -> tuple[ModelSource, str | TrainingJob]:
    for key in table:
        if key not in ModelSource.model_fields | TrainingJob.model_fields:
            raise make_unknown_name_error(
                f"key of model '{name}',", key, ModelSource.model_fields | TrainingJob.model_fields
            )
    source_keys = ModelSource(**{key: value for key, value in table.items() if key in ModelSource.model_fields})
    reference = source_keys.load or (name if not table and (":" in name or name.endswith(MODEL_SUFFIXES)) else None)
    if reference is None:
        if "input_layout" in table:
            raise FeintError(f"Model '{name}' has no 'load' key, so it takes no 'input_layout'.")
        options: dict[str, Any] = {key: value for key, value in table.items() if key in TrainingJob.model_fields}
        job = TrainingJob(**{"network": name.lower(), "seed": study.seed} | study.training | options)
        job.make_defense()
        return source_keys, job
    if set(table) - {"load", "input_layout"}:
        raise FeintError(
            f"Model '{name}' is loaded, so it takes no key but 'load' and 'input_layout'; got {sorted(table)}."
        )
    if reference.startswith("hf:") and (directory := base_directory / reference.removeprefix("hf:")).is_dir():
        reference = f"hf:{directory.absolute()}"
    is_file = not (is_code_reference(reference) or is_loader_reference(reference))
    return source_keys, str((base_directory / Path(reference).expanduser()).absolute()) if is_file else reference


def _import_checkpoint(source_keys: ModelSource, job: TrainingJob, directory: Path, data: Dataset) -> str:
    dataset = {60: "ntu60", 120: "ntu120", 65: "hdm05"}.get(data.classes)
    if dataset is None:
        raise FeintError(f"RobustBenchHAR's checkpoints have 60, 120 or 65 classes, and the data {data.classes}.")
    weights, tasar, beat = (
        [directory / name for name in names]
        for names in (source_keys.checkpoint, source_keys.tasar_heads, source_keys.beat_heads)
    )
    model = import_model(job.network, weights, dataset, tasar_heads=tasar, beat_heads=beat)
    path = get_cache_directory("models") / f"{model.fingerprint}.safetensors"
    save_model(model, path)
    return str(path)


def _make_placeholder(task: TrainTask, error: str | None) -> StudyModel:
    return StudyModel(ModelSpec(str(task.path)), task.job.build_untrained_model(task.data), False, error)
