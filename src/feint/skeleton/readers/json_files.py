"""Parsing and detection of JSON keypoint files."""

import gc
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pydantic_core

from feint import limits
from feint.core.reader import match_file_names
from feint.skeleton.readers.detection import read_prefix, read_text, sample_files

MAX_JSON_BYTES = limits.MAX_TEXT_BYTES // 2  # the parsed objects take several times the file's size


def load_json(path: str | Path) -> Any:
    """Parse a JSON file. Raises `OSError` or `ValueError`, also for more than 200 levels of nesting."""
    return pydantic_core.from_json(read_text(path, MAX_JSON_BYTES))


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the cycle collector, which would otherwise traverse a parsed file's many lists repeatedly."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def lowercase_keys(record: Any) -> dict[str, Any]:
    """Return a JSON object with its keys in lower case; raise `ValueError` for any other JSON value."""
    if not isinstance(record, dict):
        raise ValueError(f"expected a JSON object, got {record!r:.40}")
    return {key.lower(): value for key, value in record.items()}


def make_json_selector(key_pattern: str) -> Callable[[Path, list[Path]], list[Path]]:
    """Make a selector of all JSON files, provided that the start of a sampled one matches `key_pattern`."""
    expression = re.compile(key_pattern, re.DOTALL)

    def select_files(root: Path, files: list[Path]) -> list[Path]:
        candidates = match_file_names(r".*(?<!_keypoints)\.json", files)
        is_match = any(expression.match(read_prefix(file).lower()) for file in sample_files(candidates))
        return candidates if is_match else []

    return select_files
