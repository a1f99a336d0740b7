"""Writing keypoint tables with one row for each frame."""

import csv
from pathlib import Path

import numpy as np

from feint.errors import FeintError
from feint.names import escape_formula, escape_surrogates
from feint.skeleton.domain import SkeletonDomain
from feint.skeleton.layout import MEDIAPIPE_33
from feint.skeleton.readers.tables import read_tables
from feint.skeleton.writers.base import RawClips, Writer, create_text_file, format_numbers, list_clip_paths
from feint.storage.output_directories import deduplicate_paths, sanitize_file_name, sanitize_relative_path


def write_csv_files(clips: RawClips, directory: Path) -> None:
    """Write one table for each clip. Its directory names its class."""
    header = ",".join(_list_columns(clips.domain))
    paths = list_clip_paths(clips, directory, [".csv", ".txt", ".tsv"])
    for path, name, clip in zip(paths, clips.names, clips.read_clips(), strict=True):
        text = "\n".join([header, *_format_rows(clip.motion, name), ""])
        create_text_file(path, text.replace(",", "\t") if path.suffix.lower() == ".tsv" else text)


def write_csv_table(clips: RawClips, path: Path) -> None:
    """Write one table whose first columns give each row's class, clip, split and frame."""
    # The reader's clip names have no directories, and must be unique.
    flat_names = (sanitize_relative_path("_".join(sanitize_relative_path(name).parts)) for name in clips.names)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["class", "clip", "split", "frame", *_list_columns(clips.domain)])
        for name, label, clip in zip(deduplicate_paths(flat_names), clips.labels, clips.read_clips(), strict=True):
            cells = _format_text(clips.class_names[label]), _format_text(name.name), "test"
            rows = _format_rows(clip.motion, name.name)
            writer.writerows([*cells, index, *row.split(",")] for index, row in enumerate(rows))


def _list_columns(domain: SkeletonDomain) -> list[str]:
    channels, first_number = domain.channel_letters, 0
    if domain.layout.parents == MEDIAPIPE_33.parents:
        channels, first_number = channels.replace("c", "v"), 1
    return [f"{channel}{first_number + joint}" for joint in range(domain.layout.joint_count) for channel in channels]


def _format_rows(motion: np.ndarray, name: str) -> list[str]:
    if motion[:, 1:].any():
        raise FeintError(f"A CSV table holds one person, and '{name}' has more. Export the clips as .npz.")
    return [format_numbers(frame[0]) for frame in motion]


def _format_text(text: str) -> str:
    return escape_formula(" ".join(escape_surrogates(text).split()))


CSV_FILES = Writer(("keypoint-csv",), write_csv_files, read_tables, sanitize_file_name)
CSV_TABLE = Writer((), write_csv_table, read_tables, _format_text, is_single_file=True)
