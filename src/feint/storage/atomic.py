"""Atomic writes and locks on paths."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from feint.errors import FeintError
from feint.storage.discovery import PathLike
from feint.storage.locks import get_lock_path, hold_lock, reserve_temporary_path


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block exits without an exception."""
    path = Path(path)
    with report_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with reserve_temporary_path(path.parent, path.suffix) as temporary_path:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in the block to a `FeintError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise FeintError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_text(path: PathLike, text: str) -> None:
    """Write `text` atomically as UTF-8, escaping lone surrogates."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


@contextmanager
def lock_path(path: Path) -> Iterator[None]:
    """Hold an exclusive inter-process lock on `path`. The operating system releases it if the process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with hold_lock(get_lock_path(path)):
        yield
