"""Progress reporting for long loops. Silent outside `showing_progress`, which the CLI enters."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

LOG_INTERVAL_SECONDS = 15
MIN_ANNOUNCED_SECONDS = 60
MIN_TIMING_SECONDS = 3
MAX_WARMUP_SECONDS = 20

_display: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Report progress on standard error within the context: as bars on a terminal, otherwise as periodic lines."""
    console = Console(stderr=True)
    label, note = TextColumn("{task.description}", markup=False), TextColumn("{task.fields[note]}", markup=False)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), note)
    display = Progress(*columns, console=console, transient=True, refresh_per_second=2, disable=not console.is_terminal)
    token = _display.set(display)
    try:
        with display:
            yield
    finally:
        _display.reset(token)


def show_message(message: str) -> None:
    """Print one line to standard error, terminal or not. Does nothing outside `showing_progress`."""
    if (display := _display.get()) is not None:
        display.console.out(message, highlight=False)


class DurationEstimator:
    """Times the first steps of a loop, and shows the remaining time once if it exceeds `MIN_ANNOUNCED_SECONDS`.

    Args:
        label: Prefix of the message.
        total: Amount of work at which the loop ends.
        completed: Amount of work done before timing starts, for example by a run that is being resumed.
    """

    def __init__(self, label: str, total: float, completed: float = 0) -> None:
        self._label, self._total = label, total
        self._start_time, self._start_completed = time.monotonic(), completed
        self._is_first_step, self._is_announced = True, False

    def record_step(self, completed: float) -> None:
        """Record the end of a step, after which `completed` of `total` is done."""
        elapsed_seconds = time.monotonic() - self._start_time
        is_warmup = self._is_first_step and elapsed_seconds < MAX_WARMUP_SECONDS
        self._is_first_step = False
        if is_warmup:  # the first step includes one-time initialization, so timing restarts after it
            self._start_time, self._start_completed = time.monotonic(), completed
        elif not self._is_announced and elapsed_seconds >= MIN_TIMING_SECONDS and completed > self._start_completed:
            remaining_seconds = elapsed_seconds * (self._total - completed) / (completed - self._start_completed)
            if remaining_seconds > MIN_ANNOUNCED_SECONDS:
                self._is_announced = True
                duration = _format_duration(remaining_seconds)
                show_message(f"{self._label}: estimated time remaining is {duration}, unless it stops early.")


def _format_duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds < 2 * 3600 else f"{seconds / 3600:.1f} h"


@contextmanager
def track_progress(label: str, total: float) -> Iterator[Callable[..., None]]:
    """Track one task for the duration of the context.

    Args:
        label: Description of the task.
        total: Amount of work at which the task is complete.

    Yields:
        A function that takes the amount of completed work and, optionally, a note to show beside it.
    """
    display = _display.get()
    if display is None:
        yield lambda *_: None
        return
    task = display.add_task(label, total=total, note="")
    last_log_time = time.monotonic()

    def update_progress(completed: float, note: str = "") -> None:
        nonlocal last_log_time
        display.update(task, completed=completed, note=note)
        if display.disable and time.monotonic() - last_log_time > LOG_INTERVAL_SECONDS:
            display.console.out(f"{label}: {completed / max(total, 1):.0%} {note}".rstrip(), highlight=False)
            last_log_time = time.monotonic()

    try:
        yield update_progress
    finally:
        display.remove_task(task)
