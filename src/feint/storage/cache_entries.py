"""The cache's entries: measuring them, protecting those in use, and deleting them. Does not import PyTorch."""

import re
import uuid
import weakref
from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path

import safetensors

from feint.errors import make_unknown_name_error
from feint.storage.atomic import lock_path
from feint.storage.cache import CACHE_KINDS, get_cache_root
from feint.storage.locks import TEMPORARY_NAME, get_lock_path, hold_lock, remove_orphans, remove_path

KEY_PATTERN = "[0-9a-f]{32}"
INDEX_NAME = re.compile(rf"([0-9a-f]{{16}}\.){{3}}(?P<digest>{KEY_PATTERN})\.json")
"""A prepared data set's index: the keys of its source, its files' state and its options, then the clips' digest."""
CLIPS_NAME = re.compile(rf"{KEY_PATTERN}\.clips")
ARTIFACT_NAME = re.compile(rf"{KEY_PATTERN}\.(safetensors|partial)")


class Lease:
    """Prevents the deletion of a clip file until this object is garbage-collected or its process ends.

    Create it while holding `lock_data_directory`. It pickles as None: workers rely on their driver's lease.
    """

    def __init__(self, clips_path: Path) -> None:
        stack = ExitStack()
        stack.enter_context(hold_lock(clips_path.with_name(f".{clips_path.stem}.{uuid.uuid4().hex}.clips.lock")))
        weakref.finalize(self, stack.close)

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()


def lock_data_directory(directory: Path) -> AbstractContextManager[None]:
    """Serialize the short steps that lease, publish and delete clip files."""
    return lock_path(directory / f"{'0' * 32}.clips")


def remove_unreferenced_clips(directory: Path) -> None:
    """Delete the clip files in `directory` that have neither an index nor a lease."""
    with lock_data_directory(directory):
        remove_orphans(directory)
        names = [path.name for path in directory.iterdir()]
        referenced = {match["digest"] for name in names if (match := INDEX_NAME.fullmatch(name))}
        leased = {name[1:33] for name in names if name.endswith(".clips.lock")}
        for path in (directory / name for name in names if CLIPS_NAME.fullmatch(name)):
            if path.stem not in referenced and path.stem not in leased:
                with suppress(OSError):  # another user's file
                    path.with_suffix(".json").unlink(missing_ok=True)  # the index of versions up to 0.3.1
                    path.unlink()


def list_entries(kind: str) -> list[Path]:
    """List the files and directories of one kind that Feint wrote, apart from lock files."""
    directory = get_cache_root() / kind
    return [path for path in sorted(directory.iterdir()) if _is_entry(kind, path)] if directory.is_dir() else []


def measure_cache() -> dict[str, int]:
    """Return the size in bytes of each kind of entry."""
    return {kind: sum(map(_measure_entry, list_entries(kind))) for kind in CACHE_KINDS}


def clear_cache(kinds: Iterable[str] = CACHE_KINDS) -> None:
    """Delete the entries of `kinds`, except those that a running process has locked or leased.

    Raises:
        FeintError: If a kind is unknown. Nothing is deleted then.
    """
    kinds = list(kinds)
    for kind in kinds:
        if kind not in CACHE_KINDS:
            raise make_unknown_name_error("cache kind", kind, CACHE_KINDS)
    for kind in kinds:
        directory = get_cache_root() / kind
        remove_orphans(directory)
        for path in list_entries(kind):
            if TEMPORARY_NAME.fullmatch(path.name) or CLIPS_NAME.fullmatch(path.name):
                continue
            # A resume checkpoint is guarded by the lock of its final artifact.
            result_path = path.with_suffix(".safetensors") if path.suffix == ".partial" else path
            with suppress(TimeoutError), hold_lock(get_lock_path(result_path), blocking=False):
                remove_path(path)
        if kind == "data" and directory.is_dir():
            remove_unreferenced_clips(directory)


def _is_entry(kind: str, path: Path) -> bool:
    if TEMPORARY_NAME.fullmatch(path.name):
        return True
    if kind == "ray":
        return path.name == "ray_bootstrap_config.yaml" and path.read_bytes() == b"{}"
    if kind == "data":
        return bool(INDEX_NAME.fullmatch(path.name) or CLIPS_NAME.fullmatch(path.name))
    if path.is_dir():
        return kind == "attacks" and bool(re.fullmatch(KEY_PATTERN, path.name))
    return bool(ARTIFACT_NAME.fullmatch(path.name)) and not _is_third_party_checkpoint(path)


def _is_third_party_checkpoint(path: Path) -> bool:
    """Other programs also name files by a 32-digit hash."""
    with suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(path, "numpy") as file:
        return "feint" not in (file.metadata() or {})
    return False


def _measure_entry(path: Path) -> int:
    with suppress(FileNotFoundError):  # deleted by another process
        return sum(file.lstat().st_size for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file())
    return 0
