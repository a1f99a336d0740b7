"""File locks, and temporary files that are removed once their process has died.

A process proves that it is alive by holding a lock, which works across hosts that share a file system.
"""

import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

TEMPORARY_NAME = re.compile(r"\.([0-9a-f]{32})\.partial(\..*)?", re.DOTALL)
LOCK_NAME = re.compile(r"\.([0-9a-f]{32}\.)+(feint|json|safetensors|partial|clips)\.lock")
SCAN_TIME_FRACTION = 0.01

_next_scan_times: dict[Path, float] = {}


def get_lock_path(path: Path) -> Path:
    """Return the lock file that guards `path`."""
    return path.with_name(f".{path.name}.lock")


@contextmanager
def hold_lock(lock_path: Path, *, blocking: bool = True) -> Iterator[None]:
    """Hold an exclusive lock, and delete its file on release.

    Args:
        lock_path: The lock file, which is created if necessary.
        blocking: Whether to wait for another holder.

    Raises:
        TimeoutError: If `blocking` is false and the lock is held.
    """
    # After locking, filelock checks that the file is still linked, so a waiter never acquires a deleted file.
    with FileLock(lock_path, blocking=blocking, thread_local=False):
        owner_pid = os.getpid()
        try:
            yield
        finally:
            if os.getpid() == owner_pid:  # a forked child does not own the lock
                with suppress(OSError):  # Windows cannot delete an open file
                    lock_path.unlink()


@contextmanager
def reserve_temporary_path(directory: Path, suffix: str = "") -> Iterator[Path]:
    """Yield an unused path in `directory`, for a file or a directory that is deleted when the block ends."""
    remove_orphans_periodically(directory)
    token = uuid.uuid4().hex
    temporary_path = directory / f".{token}.partial{suffix}"
    with ExitStack() as stack:
        # Where the file system has no locks, `remove_orphans` cannot lock either and so deletes nothing.
        with suppress(OSError, NotImplementedError):
            stack.enter_context(hold_lock(directory / f".{token}.feint.lock"))
        stack.callback(remove_path, temporary_path)
        yield temporary_path


def remove_orphans(directory: Path) -> None:
    """Delete the temporary files and lock files in `directory` whose process has died."""
    try:
        hidden_names = [name for name in os.listdir(directory) if name.startswith(".")]  # noqa: PTH208 (faster)
    except OSError:
        return
    for name in hidden_names:
        with suppress(OSError, NotImplementedError):  # the lock is held, or the file belongs to another user
            if LOCK_NAME.fullmatch(name):
                with hold_lock(directory / name, blocking=False):
                    pass
            elif match := TEMPORARY_NAME.fullmatch(name):
                with hold_lock(directory / f".{match[1]}.feint.lock", blocking=False):
                    remove_path(directory / name)


def remove_orphans_periodically(directory: Path) -> None:
    """Call `remove_orphans` at a limited rate, so that writing n files to one directory does not take n² time."""
    directory, start_time = directory.absolute(), time.monotonic()
    if start_time >= _next_scan_times.get(directory, start_time):
        remove_orphans(directory)
        _next_scan_times[directory] = start_time + (time.monotonic() - start_time) / SCAN_TIME_FRACTION


def remove_path(path: Path) -> None:
    """Delete a file, a symbolic link or a directory tree, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
