"""Writing a directory of files whose names come from untrusted input. Does not import PyTorch."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from feint.errors import FeintError
from feint.names import escape_surrogates, normalize_name
from feint.storage.atomic import report_write_errors
from feint.storage.discovery import is_ignored_name, list_files
from feint.storage.locks import reserve_temporary_path

MAX_NAME_BYTES = 200  # leaves room for an index and a suffix within the usual limit of 255
MAX_DEPTH = 8
WINDOWS_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def sanitize_file_name(name: str) -> str:
    """Return `name` as a single path component that is valid on every platform, and that readers do not skip."""
    name = re.sub(r'[\x00-\x1f\x7f<>:"/\\|?*]', "_", escape_surrogates(name))
    name = name.encode()[-MAX_NAME_BYTES:].decode(errors="ignore").rstrip(". ")
    return f"_{name}" if not name or is_ignored_name(name) or WINDOWS_DEVICE_NAME.fullmatch(name) else name


def sanitize_relative_path(name: str) -> PurePosixPath:
    """Return `name` as a path below a directory: without a root, a drive or `..` components."""
    parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")] or [""]
    return PurePosixPath(*map(sanitize_file_name, parts[-MAX_DEPTH:]))


def deduplicate_paths(paths: Iterable[PurePosixPath]) -> list[PurePosixPath]:
    """Append its index to the stem of each path that equals an earlier one, ignoring case and Unicode normalization."""
    unique_paths: dict[str, PurePosixPath] = {}
    for index, path in enumerate(paths):
        unique_path = path
        while (key := normalize_name(str(unique_path))) in unique_paths:
            unique_path = unique_path.with_stem(f"{unique_path.stem}-{index}")
        unique_paths[key] = unique_path
    return list(unique_paths.values())


@contextmanager
def write_directory(directory: Path, force: bool, notes: list[str]) -> Iterator[Path]:
    """Yield a temporary directory, whose files are moved to `directory` if the block exits without an exception.

    A new `directory` appears in one step. In an existing one, each file is replaced atomically, and no file
    is deleted.

    Args:
        directory: The output directory.
        force: Whether `directory` may already contain files.
        notes: Receives a message if other files remain in `directory`.

    Raises:
        FeintError: If `directory` is a file, is not empty without `force`, or has a link that leads out of it.
    """
    if directory.exists() and not directory.is_dir():
        raise FeintError(f"{directory} is a file; expected a directory path.")
    if not force and directory.exists() and any(directory.iterdir()):
        raise FeintError(f"{directory} exists already, and is not empty. Pass --force to overwrite files in it.")
    root = directory.resolve()
    with report_write_errors(directory):
        is_new = not root.exists()
        root.parent.mkdir(parents=True, exist_ok=True)
        # An existing directory may be a mount point or the working directory, so it is filled and not replaced.
        with reserve_temporary_path(root.parent if is_new else root) as temporary_directory:
            temporary_directory.mkdir()
            yield temporary_directory
            if is_new:
                temporary_directory.rename(root)
                return
            moves = {file: root / file.relative_to(temporary_directory) for file in list_files(temporary_directory)}
            for destination in moves.values():
                if not destination.parent.resolve().is_relative_to(root):
                    raise FeintError(f"Cannot write {destination}: a symbolic link leads out of {directory}.")
            if other_count := len(set(list_files(root)) - set(moves.values())):
                notes.append(f"{directory} also holds {other_count} files that are not part of this export.")
            for file, destination in moves.items():
                destination.parent.mkdir(parents=True, exist_ok=True)
                file.replace(destination)
