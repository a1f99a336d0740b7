"""Building a study's results from its finished tasks."""

import functools
import json
import platform
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor

import feint
from feint.attacks import Attack
from feint.evaluation.metrics import Predictions, make_target_table
from feint.evaluation.results import FigureData, ResultRecord, Results, get_relation
from feint.loading.classes import is_numbering
from feint.study.grid import Row
from feint.study.runner import RowTasks, Runner
from feint.study.tasks import Task
from feint.workflows.attack import draw_targets, sum_shard_costs

MAX_EXAMPLE_COUNT = 12


class ResultsBuilder:
    """Reads the stored results of a runner whose tasks have run."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.executor = runner, runner.executor
        self.weight_hashes = {name: model.model.weight_hashes for name, model in runner.inputs.models.items()}

    def build_results(self) -> Results:
        """Return every record and figure, with the study's metadata."""
        records = [record for row, tasks in self.runner.rows.items() for record in self._build_records(row, tasks)]
        figures = [*self._build_examples(), *self._build_perturbations(), *self._build_landscapes()]
        return Results(self._describe_study(), records, figures)

    def _build_records(self, row: Row, tasks: RowTasks) -> Iterator[ResultRecord]:
        runner = self.runner
        fingerprints = [runner.refs[name].fingerprint for name in row.surrogates]
        weight_hashes = [key for name in row.surrogates for key in self.weight_hashes[name]]
        source_classes = () if isinstance(row.method, Attack) else row.method.get_source_classes()
        is_scored = None
        for name in runner.victims:
            victim = runner.refs[name]
            relation = get_relation(fingerprints, weight_hashes, victim.fingerprint, self.weight_hashes[name])
            record = ResultRecord(row.family, row.label, row.surrogate, name, relation, row.budget.norm, row.budget.eps)
            last_tasks: list[Task] = [*tasks.predicting.get(name, ()), *filter(None, [tasks.distortion])]
            errors = [tasks.error, runner.models[name].error, *(self.executor[task].error for task in last_tasks)]
            if error := next(filter(None, errors), None):
                yield replace(record, error=error)
                continue
            outputs = [task.load_tensors() for task in tasks.predicting[name]]
            clean, perturbed, noisy = (victim.class_map.from_model(output["classes"]) for output in outputs)
            is_scored = self._find_scored_samples(row, tasks) if is_scored is None else is_scored
            predictions = Predictions(runner.samples.y, clean, perturbed, noisy, self._get_targets(row))[is_scored]
            is_training_sample, columns = outputs[0]["is_training_sample"][is_scored], self._make_columns(row, tasks)
            yield from record.with_predictions(predictions, is_training_sample, source_classes, columns)

    def _find_scored_samples(self, row: Row, tasks: RowTasks) -> Tensor:
        """A copy of an input that a universal perturbation was fitted to may be in the test split."""
        if row.family == "attack" or tasks.distortion is None:
            return torch.ones(len(self.runner.samples), dtype=torch.bool)
        return ~torch.isin(tasks.distortion.load_tensors()["keys"], tasks.perturbing[0].load_tensors()["fitted_to"])

    def _get_targets(self, row: Row) -> Tensor | None:
        sample_count = len(self.runner.samples)
        if not isinstance(row.method, Attack):
            return make_target_table(row.method.get_target_classes(), sample_count)
        return make_target_table(self._random_targets, sample_count) if self.runner.study.targeted else None

    @functools.cached_property
    def _random_targets(self) -> Tensor:
        return draw_targets(self.runner.samples, self.runner.class_count, self.runner.study.seed)

    def _make_columns(self, row: Row, tasks: RowTasks) -> dict[str, Any]:
        assert tasks.distortion is not None
        shards = [self.executor[task].metadata for task in tasks.perturbing]
        is_per_sample = row.family == "attack"
        return {
            **(
                sum_shard_costs(shards, len(self.runner.samples))
                if is_per_sample
                else {"gradient_passes": shards[0]["gradient_passes"]}
            ),
            **self.executor[tasks.distortion].metadata["distortion"],
            "seconds": round(sum(shard["seconds"] for shard in shards), 2),
            "options": json.dumps(row.method.model_dump(mode="json")),
        }

    @functools.cached_property
    def _finished_rows(self) -> dict[Row, RowTasks]:
        rows = self.runner.rows.items()
        return {row: tasks for row, tasks in rows if tasks.distortion and not self.executor[tasks.distortion].error}

    def _build_examples(self) -> Iterator[FigureData]:
        """Yield one example of each method, at the largest budget."""
        rows_by_label: dict[str, Row] = {}
        for row in sorted(self._finished_rows, key=lambda row: (-row.budget.eps, not row.surrogates)):
            rows_by_label.setdefault(row.label, row)
        for row in list(rows_by_label.values())[:MAX_EXAMPLE_COUNT]:
            tasks = self._finished_rows[row]
            assert tasks.distortion is not None
            predictions = {
                name: int(task.victim.class_map.from_model(task.load_tensors()["classes"])[0])
                for name, (_, task, _) in tasks.predicting.items()
                if not self.executor[task].error
            }
            metadata = {"title": str(row), "label": int(self.runner.samples.labels[0]), "predictions": predictions}
            tensors = tasks.distortion.load_tensors()
            yield FigureData("example", metadata, {name: tensors[name] for name in ("clean", "perturbed")})

    def _build_perturbations(self) -> Iterator[FigureData]:
        for row, task in self._list_universal_fits():
            metadata = {"title": str(row), "row": [row.label, row.surrogate, str(row.budget)]}
            yield FigureData("perturbation", metadata, {"delta": task.load_tensors()["delta"]})

    def _build_landscapes(self) -> Iterator[FigureData]:
        for task in self.runner.landscape_tasks:
            if not self.executor[task].error:
                metadata = task.landscape.model_dump(mode="json") | {"title": task.model.name}
                yield FigureData("landscape", metadata, task.load_tensors())

    def _list_universal_fits(self) -> list[tuple[Row, Task]]:
        return [(row, tasks.perturbing[0]) for row, tasks in self._finished_rows.items() if row.family != "attack"]

    def _describe_study(self) -> dict[str, Any]:
        runner, data = self.runner, self.runner.data
        models: dict[str, dict[str, Any]] = {
            name: {
                "fingerprint": (runner.refs.get(name) or study_model.model).fingerprint,
                "parameters": sum(weight.numel() for weight in study_model.model.parameters()),
                "quirks": runner.warnings.get(name, []),
            }
            for name, study_model in runner.models.items()
        }
        parameters_per_step = {
            f"{row.label}/{row.surrogate}": sum(models[name]["parameters"] for name in row.surrogates)
            * (row.method.count_networks_per_step() if isinstance(row.method, Attack) else 1)
            for row in runner.rows
            if row.surrogates
        }
        fits = [(row, self.executor[task].metadata) for row, task in self._list_universal_fits()]
        fit_notes = [f"{row}: {note}" for row, metadata in fits for note in metadata.get("notes", [])]
        hardware = {result.metadata.get("hardware") for result in self.executor.results.values()}
        errors = {task.label: self.executor[task].error for task in runner.landscape_tasks}
        return {
            "title": runner.study.title,
            "notes": list(filter(None, [runner.study.note, *data.notes, *fit_notes])),
            "data": {"format": data.format, "samples": len(runner.samples), "fingerprint": runner.samples.fingerprint},
            "classes": runner.class_count,
            "class_names": [] if is_numbering(data.class_names) else list(data.class_names),
            "domain": data.domain.model_dump(mode="json"),
            "models": models,
            "parameters_a_step": parameters_per_step,
            "seed": runner.study.seed,
            "versions": {"python": platform.python_version(), "feint": feint.__version__}
            | {name: version(name) for name in ("torch", "numpy")},
            "hardware": sorted(filter(None, hardware)),
            "failures": [f"{label}: {error}" for label, error in errors.items() if error],
        }
