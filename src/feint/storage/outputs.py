"""Checking output paths before any work is done. Does not import PyTorch."""

import re
from pathlib import Path

from feint.errors import FeintError

ARTIFACT_SUFFIXES = (".safetensors", ".partial")


def check_output_path(path: Path, force: bool) -> None:
    """Create the parent directory of `path`; raise `FeintError` if it is a directory, or exists without `force`."""
    if path.is_dir():
        raise FeintError(f"{path} is a directory; expected a file path.")
    if path.exists() and not force:
        raise FeintError(f"{path} exists already. Pass --force to overwrite it.")
    path.parent.mkdir(parents=True, exist_ok=True)


def check_artifact_path(path: Path, force: bool) -> None:
    """Check the output path of a model, an attack file or a perturbation."""
    check_suffix(path)
    check_output_path(path, force)


def check_suffix(path: Path) -> None:
    """Raise `FeintError` if the suffix of `path` indicates a format other than safetensors."""
    if re.fullmatch(r"\.[a-z]\w*", path.suffix.lower()) and path.suffix.lower() not in ARTIFACT_SUFFIXES:
        raise FeintError(
            f"Cannot write {path}: Feint writes safetensors, not {path.suffix}. Use {path.with_suffix('.safetensors')}."
        )
