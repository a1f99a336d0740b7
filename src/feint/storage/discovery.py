"""Listing and validating a user's input files."""

import os
from pathlib import Path

from feint.errors import FeintError, wrap_read_errors

PathLike = str | os.PathLike[str]
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}


def validate_file(path: Path) -> None:
    """Raise `FeintError` unless `path` is a non-empty file, and neither an HTML page nor a Git LFS pointer."""
    if not path.is_file():
        raise FeintError(f"{path} is a directory, not a file." if path.is_dir() else f"{path} does not exist.")
    with wrap_read_errors(path, "a file", OSError), path.open("rb") as file:
        header = file.read(64).lstrip().lower()
    if not header:
        raise FeintError(f"{path} is empty.")
    if header.startswith((b"<!doctype", b"<html", b"<?xml")):
        raise FeintError(f"{path} is a web page, not the file that it links to. Download it again.")
    if header.startswith(b"version https://git-lfs"):
        raise FeintError(f"{path} is a Git LFS pointer. Run `git lfs pull` to fetch the file.")


def list_files(path: Path) -> list[Path]:
    """List a file, or a directory's files recursively in a deterministic order, except for ignored names."""
    if not path.is_dir():
        return [path]
    files: list[Path] = []
    visited = {path.resolve()}
    for directory, children, names in os.walk(path, followlinks=True):
        targets = {child: Path(directory, child).resolve() for child in children if not is_ignored_name(child)}
        children[:] = sorted(child for child, target in targets.items() if target not in visited)
        visited.update(targets.values())
        files += [Path(directory, name) for name in sorted(names) if not is_ignored_name(name)]
    return files


def is_ignored_name(name: str) -> bool:
    """Return whether `name` is a hidden file or operating system metadata."""
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def filter_images(files: list[Path]) -> list[Path]:
    """Return the files that have an image format's suffix."""
    return [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]


def is_mostly_images(files: list[Path]) -> bool:
    """Return whether most files are images, so that a stray archive or pickle must not select a skeleton format."""
    return len(filter_images(files)) > len(files) / 2
