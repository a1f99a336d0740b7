"""`feint run`, `feint report` and `feint demo`."""

import sys
from datetime import timedelta
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from feint.cli.options import ChecksOption, ForceOption, parse_overrides, print_note
from feint.errors import FeintError
from feint.report.escaping import strip_control_characters
from feint.study.outputs import RESULTS_FILE_NAME, prepare_output_directory

if TYPE_CHECKING:
    from feint.evaluation.results import Results
    from feint.study.runner import Runner


def run(
    study: Annotated[Path, Argument(help="A TOML study file. It may name Python code, which is then run.")],
    out: Annotated[Path | None, Option(help="The study's directory; out/NAME by default.")] = None,
    data: Annotated[Path | None, Option(help="Replaces the study's data path.")] = None,
    checkpoints: Annotated[
        Path | None, Option(help="RobustBenchHAR's results/DATASET directory, to import from.")
    ] = None,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Replaces a value, such as shared.steps=40.")
    ] = None,
    ray: Annotated[str | None, Option(help="'local' for this machine's GPUs, or a Ray cluster's address.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the tasks and estimate their time.")] = False,
    checks: ChecksOption = True,
    force: ForceOption = False,
) -> None:
    """Run a study: every attack, surrogate, victim and budget. Run it again to resume or extend it."""
    from feint.progress import showing_progress
    from feint.storage.atomic import lock_path
    from feint.study.catalog import write_catalog
    from feint.study.executors import DryRunExecutor, Executor
    from feint.study.ray_executor import RayExecutor
    from feint.study.results import ResultsBuilder
    from feint.study.runner import Runner
    from feint.study.spec import read_study

    paths = {"data.path": data, "checkpoints": checkpoints}
    flags: dict[str, object] = {key: str(path.absolute()) for key, path in paths.items() if path}
    flags |= {} if checks else {"checks": False}
    spec, out = read_study(study, parse_overrides(overrides) | flags), out or Path("out", study.stem)
    if str(study.parent.absolute()) not in sys.path:
        sys.path.insert(0, str(study.parent.absolute()))  # for modules beside the study file
    if not dry_run:
        prepare_output_directory(out, force)
    with showing_progress():
        runner = Runner(
            spec, study.parent, out, DryRunExecutor() if dry_run else RayExecutor(ray) if ray else Executor()
        )
        runner.run_tasks()
    if dry_run:
        _print_plan(runner)
        return
    results = ResultsBuilder(runner).build_results()
    with lock_path(out / RESULTS_FILE_NAME):
        results.to_artifact().save(out / RESULTS_FILE_NAME)
        _write_and_print_results(results, out)
        write_catalog(runner, out)
    print_note(f"Tasks: {len(runner.executor.computed)} run, {len(runner.executor.reused)} already done.")
    if results.failures:
        raise Exit(1)


def report(directory: Annotated[Path, Argument(help="A study's directory.")]) -> None:
    """Write a finished study's tables and report again, without its data or models."""
    from feint.evaluation.results import Results
    from feint.storage.artifact import load_artifact

    _write_and_print_results(Results.from_artifact(load_artifact(directory / RESULTS_FILE_NAME, "study")), directory)


def demo(
    out: Annotated[Path, Option(help="The study's directory.")] = Path("out/demo"), force: ForceOption = False
) -> None:
    """Train narrow networks on synthetic motions, attack them, and write a report. Needs no download."""
    from feint.skeleton.synthetic import write_dataset
    from feint.storage.atomic import write_text

    text = resources.files("feint.study").joinpath("demo.toml").read_text()
    study = out / "demo.toml"
    if study.exists() and study.read_text() != text and not force:
        raise FeintError(f"{study} has been edited. Use `feint run` on it, or pass --force to overwrite it.")
    prepare_output_directory(out, force, ["synthetic.npz"])
    write_dataset(out / "synthetic.npz")
    write_text(study, text)
    run(study, out)


def _write_and_print_results(results: "Results", out: Path) -> None:
    from feint.report.formats import print_tables
    from feint.report.html import write_report_files
    from feint.report.summary import list_notes
    from feint.report.tables import LEGEND, make_transfer_tables

    write_report_files(results, out)
    print_tables(make_transfer_tables(results.records))
    for line in [*([LEGEND] if results.records else []), *list_notes(results)]:
        print(strip_control_characters(line))
    for failure in results.failures:
        print_note(f"Failed: {failure}")
    print(f"Report: {(out / 'report.html').absolute()}")


def _print_plan(runner: "Runner") -> None:
    from feint.study.cost import estimate_seconds

    pending, finished = runner.executor.computed, runner.executor.reused
    seconds = estimate_seconds(pending, {name: model.model for name, model in runner.models.items()})
    for task in finished:
        print(strip_control_characters(f"done           {task.label}"))
    for task, estimate in zip(pending, seconds, strict=True):
        print(strip_control_characters(f"to do {timedelta(seconds=round(estimate))!s:>8} {task.label}"))
    duration = timedelta(seconds=round(sum(seconds)))
    print(f"{len(finished)} tasks done, {len(pending)} to do: about {duration} on this machine.")
