"""Content hashes for cache keys. Does not import PyTorch."""

import hashlib
import json
from pathlib import Path

from feint.storage.discovery import PathLike


def hash_json(*parts: object) -> str:
    """Return a 32-digit hexadecimal hash of JSON-serializable values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def hash_file(path: PathLike) -> str:
    """Return a 32-digit hexadecimal hash of a file's contents."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def get_file_stats(files: list[Path]) -> list[tuple[str, int, int, int]]:
    """Return each file's absolute path, size, mtime and ctime, which detect an edit without reading the file."""
    return [
        (str(file.absolute()), (stats := file.stat()).st_size, stats.st_mtime_ns, stats.st_ctime_ns) for file in files
    ]
