"""The study runner: it trains models, then fits attacks, perturbs the samples and collects predictions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from feint.attacks import Attack, Noise
from feint.core.dataset import Dataset
from feint.errors import FeintError
from feint.evaluation.landscape import Landscape
from feint.loading.alignment import align_dataset
from feint.models.inference import check_surrogate
from feint.study.executors import Executor
from feint.study.grid import Row, expand_rows
from feint.study.models import load_study_inputs, read_study_data
from feint.study.spec import Options, Study
from feint.study.tasks import (
    AttackTask,
    DistortionTask,
    FitAttackTask,
    FitUniversalTask,
    InputVariant,
    LandscapeTask,
    PredictTask,
    Task,
)
from feint.workflows.attack import check_ensemble
from feint.workflows.inputs import check_model


class PredictTasks(NamedTuple):
    """One victim's tasks for one row."""

    clean: PredictTask
    perturbed: PredictTask
    noisy: PredictTask


@dataclass
class RowTasks:
    """A row's tasks, stage by stage, and the first error among them."""

    fitting: list[Task] = field(default_factory=list)
    perturbing: list[Task] = field(default_factory=list)
    distortion: DistortionTask | None = None
    predicting: dict[str, PredictTasks] = field(default_factory=dict)
    error: str | None = None


class Runner:
    """Plans a study's tasks and has them run. Its constructor loads the data and trains and checks the models.

    Args:
        study: The study.
        base_directory: Where the study's relative paths start.
        output_directory: Task results are stored in its `tasks` subdirectory.
        executor: Runs the tasks.

    Raises:
        FeintError: If the study is invalid, or a model does not fit the data.
    """

    def __init__(self, study: Study, base_directory: Path, output_directory: Path, executor: Executor) -> None:
        self.study, self.executor, self.task_directory = study, executor, output_directory.absolute() / "tasks"
        # Options are validated first, so that a typing error costs no training.
        landscapes, rows = [self._parse_landscape(table) for table in study.landscapes], expand_rows(study)
        data, self.models = load_study_inputs(study, base_directory, executor)
        self.victims = list(dict.fromkeys(study.victims or self.models)) if rows else []
        self.surrogates = list(dict.fromkeys(name for row in rows for name in row.surrogates))
        classifiers = {name: self.models[name].model for name in [*self.surrogates, *self.victims]}
        self.inputs = align_dataset(classifiers, data, needs_labels=any(row.needs_labels for row in rows))
        self.data = self.inputs.data
        self.refs = {name: self.models[name].make_ref(model, self.data) for name, model in self.inputs.models.items()}
        self.rows = {row: RowTasks() for row in expand_rows(study, self.inputs.resolve_class)}
        self.samples = self.data.test.sample(study.samples, study.seed)
        self.class_count = min((classifiers[name].class_count for name in self.victims), default=self.data.classes)
        self._check_rows()
        self.warnings = self._check_models()
        self.landscape_tasks = [
            self._plan_landscape(landscape, table, data, base_directory)
            for landscape, table in zip(landscapes, study.landscapes, strict=True)
        ]

    def run_tasks(self) -> None:
        """Run every stage. A failed task fails its own row, and the others finish."""
        for row, tasks in self.rows.items():
            tasks.error = next(filter(None, (self.models[name].error for name in row.surrogates)), None)
            self._plan_perturbation(row, tasks)
        self._run_stage("Fitting", lambda tasks: tasks.fitting)
        self._run_stage("Perturbing", lambda tasks: tasks.perturbing)
        pending = [(row, tasks) for row, tasks in self.rows.items() if tasks.error is None]
        self.executor.complete_tasks("Evaluating", [task for item in pending for task in self._plan_evaluation(*item)])
        self.executor.complete_tasks("Landscapes", self.landscape_tasks)

    def _parse_landscape(self, table: Options) -> Landscape:
        options = {key: value for key, value in table.items() if key not in ("model", "data")}
        return Landscape(**{"seed": self.study.seed} | options)

    def _check_rows(self) -> None:
        if self.rows and not len(self.samples):
            raise FeintError("The data have no test split to attack.")
        if self.study.attacks and not self.samples.is_labeled:
            raise FeintError("Per-sample attacks need labeled data.")
        models = self.inputs.models
        for name in self.surrogates:
            check_surrogate(models[name].model)
        random_targets = range(self.class_count) if self.study.targeted else ()
        for row in self.rows:
            self.data.domain.check_budget(row.budget)
            check_ensemble([models[name] for name in row.surrogates])
            targets = random_targets if isinstance(row.method, Attack) else row.method.get_target_classes()
            for name in [*row.surrogates, *self.victims]:
                models[name].check_classes(targets)

    def _check_models(self) -> dict[str, list[str]]:
        samples, checks = self.data.test, self.study.checks
        return {
            name: check_model(ref.load_victim(), samples, is_surrogate=name in self.surrogates, checks=checks)
            for name, ref in self.refs.items()
            if self.models[name].is_ready
        }

    def _run_stage(self, stage: str, select_tasks: Callable[[RowTasks], list[Task]]) -> None:
        pending = [tasks for tasks in self.rows.values() if tasks.error is None]
        self.executor.complete_tasks(stage, [task for tasks in pending for task in select_tasks(tasks)])
        for tasks in pending:
            tasks.error = next(filter(None, (self.executor[task].error for task in select_tasks(tasks))), None)

    def _plan_landscape(
        self, landscape: Landscape, table: Options, data: Dataset, base_directory: Path
    ) -> LandscapeTask:
        name, study_model = table["model"], self.models[table["model"]]
        if "data" in table:
            data = read_study_data({"path": table["data"]}, base_directory, [study_model.model])
        inputs = align_dataset({name: study_model.model}, data)
        ref = study_model.make_ref(inputs.models[name], inputs.data)
        return LandscapeTask(self.task_directory, f"landscape of {name}", landscape, ref, inputs.data.train)

    def _plan_perturbation(self, row: Row, tasks: RowTasks) -> None:
        directory, method, train = self.task_directory, row.method, self.data.train
        models = tuple(self.refs[name] for name in row.surrogates)
        if not isinstance(method, Attack):
            tasks.perturbing = [FitUniversalTask(directory, f"fit {row}", method, models[0], train, row.budget)]
        elif not isinstance(method, Noise):  # noise is added as the samples are read
            if method.requires_fit:
                tasks.fitting = [FitAttackTask(directory, f"fit {row.label} on {row.surrogate}", method, models, train)]
            fit_data = train if method.requires_fit else None
            targets = (self.class_count, self.study.seed) if self.study.targeted else None
            tasks.perturbing = [
                AttackTask(directory, f"{row}, shard {number}", method, models, fit_data, shard, row.budget, targets)
                for number, shard in enumerate(self.samples.split_chunks(method.get_shard_size()), start=1)
            ]

    def _plan_evaluation(self, row: Row, tasks: RowTasks) -> list[Task]:
        directory, samples, domain = self.task_directory, self.samples, self.data.domain
        mask_options = row.method.model_dump(include={"perturb_absent", "perturb_pinned"})
        control = row.method if isinstance(row.method, Noise) else Noise(seed=self.study.seed, **mask_options)
        perturbed = noisy = InputVariant(samples, domain, (control, row.budget))
        if tasks.perturbing:
            paths = tuple(task.path for task in tasks.perturbing)
            checksums = tuple(self.executor[task].checksum for task in tasks.perturbing)
            perturbed = InputVariant(samples, domain, None, paths, checksums, row.family != "attack")
        tasks.distortion = DistortionTask(directory, f"measure {row}", perturbed, row.budget)
        for name in self.victims:
            if self.models[name].error is None:
                victim = self.refs[name]
                tasks.predicting[name] = PredictTasks(
                    PredictTask(directory, f"{name} predicts clean samples", victim, InputVariant(samples, domain)),
                    PredictTask(directory, f"{name} predicts {row}", victim, perturbed),
                    PredictTask(directory, f"{name} predicts noise at {row.budget}", victim, noisy),
                )
        return [tasks.distortion, *(task for victim_tasks in tasks.predicting.values() for task in victim_tasks)]
