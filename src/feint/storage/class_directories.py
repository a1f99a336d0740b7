"""Classes and splits from directory names, for images and motion capture."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from feint.errors import FeintError
from feint.names import escape_surrogates, normalize_name

IS_TEST = dict.fromkeys(("fit", "train", "training"), False) | dict.fromkeys(
    ("test", "testing", "val", "valid", "validation"), True
)


class FileRecord(NamedTuple):
    """A file with its class name and its split, each None if it is undefined."""

    path: Path
    label: str | None
    is_test: bool | None


def parse_directories(root: Path, files: Sequence[Path], *, skip_common_parents: bool = False) -> list[FileRecord]:
    """Read each file's class and split from the directories between `root` and the file.

    The layouts are `class/`, `split/class/` and `class/split/`. The first two may have further subdirectories.

    Args:
        root: The directory that the user named.
        files: Paths below `root`.
        skip_common_parents: Whether to skip directories that contain every file when there is no split directory.
            Above a split directory they are always skipped.

    Raises:
        FeintError: If only some files have a split, or if it is ambiguous which directory is the class.
    """
    directories = [file.relative_to(root).parts[:-1] for file in files]
    split_depths = [
        next((depth for depth, name in enumerate(names) if normalize_name(name) in IS_TEST), None)
        for names in directories
    ]
    depths = [depth for depth in split_depths if depth is not None]
    if not depths:
        depth = min(count_common_parents(directories), max(map(len, directories)) - 1) if skip_common_parents else 0
        return [
            FileRecord(file, names[depth] if 0 <= depth < len(names) else None, None)
            for file, names in zip(files, directories, strict=True)
        ]
    if len(depths) < len(files):
        raise FeintError(
            f"In {root}, {files[split_depths.index(None)]} has no split, although "
            f"{files[split_depths.index(depths[0])]} has one. Expected every file below a split directory "
            f"({', '.join(IS_TEST)}), or none."
        )
    common_count = count_common_parents([names[:depth] for names, depth in zip(directories, depths, strict=True)])
    is_class_first = max(depths) > common_count
    records = []
    for file, names, depth in zip(files, directories, depths, strict=True):
        above, below = names[common_count:depth], names[depth + 1 :]
        if is_class_first and (below or not above):
            raise FeintError(
                f"In {root}, the class of {file} is ambiguous. Expected SPLIT/CLASS/.../FILE for every file or "
                f"CLASS/SPLIT/FILE for every file, got {'/'.join(names)}/FILE."
            )
        candidates = above or below or names[:depth][-1:]
        records.append(FileRecord(file, candidates[0] if candidates else None, IS_TEST[normalize_name(names[depth])]))
    return records


def number_classes(labels: Sequence[str]) -> tuple[list[str], list[int]]:
    """Number class names in sorted order, as torchvision's ImageFolder does.

    Names that differ only in letter case or Unicode normalization are one class, spelled as it first occurs.

    Returns:
        The class names, and the class index of each label.
    """
    spellings = sorted({normalize_name(label): label for label in reversed(labels)}.values())
    indices = {normalize_name(name): index for index, name in enumerate(spellings)}
    class_names = [escape_surrogates(unicodedata.normalize("NFC", name)) for name in spellings]
    return class_names, [indices[normalize_name(label)] for label in labels]


def count_common_parents(directories: Sequence[tuple[str, ...]]) -> int:
    """Count the leading components that are common to all `directories`, ignoring case and Unicode normalization."""
    is_shared = [len(set(map(normalize_name, names))) == 1 for names in zip(*directories, strict=False)]
    return [*is_shared, False].index(False)
