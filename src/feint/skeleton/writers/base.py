"""The input of skeleton writers, and the file names of formats with class directories."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from feint.errors import FeintError
from feint.names import normalize_name
from feint.skeleton.domain import SkeletonDomain
from feint.skeleton.readers.base import DataOptions, RawDataset
from feint.skeleton.readers.directories import label_files
from feint.storage.output_directories import deduplicate_paths, sanitize_file_name, sanitize_relative_path

NUMBER_FORMAT = "%.9g"  # the fewest digits that identify every float32
SOURCE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".npy", ".skeleton", ".bvh", ".amc")


class RawClip(NamedTuple):
    """One clip without padding.

    Attributes:
        motion: The float32 values to write, of shape (frames, persons, joints, channels).
        clean: The same before the attack.
        image_size: The (width, height) of the clip's own video, if it is known.
    """

    motion: np.ndarray
    clean: np.ndarray
    image_size: tuple[int, int] | None


@dataclass(frozen=True)
class RawClips:
    """Raw test clips, which are read one at a time.

    Attributes:
        domain: The clips' layout, channels and unit.
        names: The source name of each clip. It comes from a file, so it is not a safe path.
        labels: The class index of each clip.
        class_names: The name of each class index.
        source_format: The name of the reader that read the clips.
        protocol: The protocol under which they are test clips.
        read_clips: Yields the clips in order.
    """

    domain: SkeletonDomain
    names: Sequence[str]
    labels: Sequence[int]
    class_names: Sequence[str]
    source_format: str
    protocol: str | None
    read_clips: Callable[[], Iterator[RawClip]]


@dataclass(frozen=True)
class Writer:
    """A format that raw clips are written in.

    Attributes:
        reader_names: The readers whose data this format is the source format of.
        write: Writes the clips to a new file, or into an empty directory. Raises `FeintError` if they do not fit.
        read_raw: The reader's parser, with which the output is verified.
        format_class_name: Returns a class's name as the output has it. None if the output holds class indices.
        is_single_file: Whether the output is one file, and not a directory.
    """

    reader_names: tuple[str, ...]
    write: Callable[[RawClips, Path], None]
    read_raw: Callable[[Path, list[Path], DataOptions], RawDataset]
    format_class_name: Callable[[str], str] | None = None
    is_single_file: bool = False


def list_clip_paths(
    clips: RawClips, directory: Path, suffixes: Sequence[str], to_label_path: Callable[[Path], Path] = Path
) -> list[Path]:
    """Return a unique path for each clip, from which a reader infers its class and that it is a test clip.

    The source names are kept if they all have that property. Otherwise the paths are test/CLASS/NAME.

    Args:
        clips: The clips.
        directory: The directory that contains the paths.
        suffixes: The format's suffixes. The first replaces any other that a source name has.
        to_label_path: Maps a clip's path to the one that the reader takes its class and its split from.
    """

    def set_suffix(path: PurePosixPath) -> PurePosixPath:
        if path.suffix.lower() in suffixes:
            return path
        return path.with_name((path.stem if path.suffix.lower() in SOURCE_SUFFIXES else path.name) + suffixes[0])

    paths = [set_suffix(sanitize_relative_path(name)) for name in clips.names]
    class_directories = [sanitize_file_name(clips.class_names[label]) for label in clips.labels]
    candidates = [directory / path for path in deduplicate_paths(paths)]
    with suppress(FeintError):  # the directories are ambiguous
        labeling = label_files(directory, list(map(to_label_path, candidates)), DataOptions())
        classes = [normalize_name(labeling.class_names[label]) for label in labeling.labels]
        if all(labeling.is_test) and classes == list(map(normalize_name, class_directories)):
            return candidates
    paths = [PurePosixPath("test", name, path.name) for name, path in zip(class_directories, paths, strict=True)]
    return [directory / path for path in deduplicate_paths(paths)]


def count_nonempty(values: np.ndarray) -> int:
    """Return the length of the first axis without its trailing slices of zeros."""
    return int(max(np.flatnonzero(values.any(axis=tuple(range(1, values.ndim)))), default=-1)) + 1


def create_text_file(path: Path, text: str) -> None:
    """Write a file that must not exist yet, so that two clips never share one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8", newline="") as file:
        file.write(text)


def format_numbers(values: np.ndarray) -> str:
    """Join all float32 `values` with commas, without loss."""
    return ",".join([NUMBER_FORMAT] * values.size) % tuple(values.ravel().tolist())
