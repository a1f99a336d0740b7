"""Executors that run tasks in this process, or only list them."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from feint.errors import FeintError
from feint.progress import track_progress
from feint.storage.artifact import load_if_valid
from feint.study.tasks import Task

CUDA_ERROR_MARKERS = ("CUDA error", "CUDA driver error", "CUDNN_STATUS_EXECUTION_FAILED", "HIP error")
OUT_OF_MEMORY_MARKERS = ("out of memory", "ALLOC_FAILED")


class FatalDeviceError(FeintError, RuntimeError):
    """A CUDA error after which this process cannot use the GPU again."""


@dataclass(frozen=True)
class TaskResult:
    """A task's checksum and metadata, or its error. Its tensors stay on disk."""

    checksum: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    error: str | None = None


def find_fatal_cuda_error(error: BaseException | None) -> BaseException | None:
    """Return the innermost CUDA error in the chain of causes of `error`, unless it is a recoverable lack of memory."""
    if error is None:
        return None
    if cause := find_fatal_cuda_error(error.__cause__):
        return cause
    message = str(error)
    is_cuda_error = isinstance(error, torch.AcceleratorError) or (
        isinstance(error, RuntimeError) and any(marker in message for marker in CUDA_ERROR_MARKERS)
    )
    return error if is_cuda_error and not any(marker in message for marker in OUT_OF_MEMORY_MARKERS) else None


def run_task(task: Task) -> TaskResult:
    """Run `task`, and record any failure in its result.

    Raises:
        FatalDeviceError: After a CUDA error that would also fail every later task in this process.
    """
    try:
        result = task.load_or_compute()
    except Exception as error:  # one failing task must not stop the others
        if cuda_error := find_fatal_cuda_error(error):
            summary = str(cuda_error).partition("\n")[0].rstrip(".")
            raise FatalDeviceError(
                f"The task '{task.label}' left the GPU unusable in this process: {summary}. "
                "Finished tasks are saved; run the study again to resume."
            ) from error
        if isinstance(error, FeintError):
            return TaskResult(error=str(error))
        logging.getLogger("feint").exception("%s failed", task.label)
        return TaskResult(error=f"{type(error).__name__}: {error}")
    return TaskResult(result.checksum, dict(result.metadata))


class Executor:
    """Runs tasks one after another, in this process."""

    def __init__(self) -> None:
        self.results: dict[Path, TaskResult] = {}
        self.reused: list[Task] = []
        self.computed: list[Task] = []

    def __getitem__(self, task: Task) -> TaskResult:
        return self.results[task.path]

    def complete_tasks(self, stage: str, tasks: Sequence[Task]) -> None:
        """Get a result for every task. Equal tasks run once, and those with a valid stored result do not run."""
        pending: list[Task] = []
        for task in {task.path: task for task in reversed(tasks) if task.path not in self.results}.values():
            if artifact := load_if_valid(task.path, task.kind):
                self.results[task.path] = TaskResult(artifact.checksum, dict(artifact.metadata))
                self.reused.append(task)
            else:
                pending.insert(0, task)
        with track_progress(stage, len(pending)) as update:
            for count, (task, result) in enumerate(self.run_tasks(pending), start=1):
                self.results[task.path] = result
                self.computed.append(task)
                update(count, task.label)

    def run_tasks(self, tasks: list[Task]) -> Iterator[tuple[Task, TaskResult]]:
        """Run tasks, and yield each with its result in the order of completion."""
        return ((task, run_task(task)) for task in tasks)


class DryRunExecutor(Executor):
    """Records which tasks would run, without running them."""

    def run_tasks(self, tasks: list[Task]) -> Iterator[tuple[Task, TaskResult]]:
        return ((task, TaskResult(checksum=task.path.stem)) for task in tasks)
