"""Classes and splits of motion capture files in class directories."""

import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from feint.errors import FeintError
from feint.names import normalize_name
from feint.skeleton.readers.base import DIRECTORY_PROTOCOL, LEGACY_PROTOCOL, DataOptions, is_test_name
from feint.storage.class_directories import IS_TEST, FileRecord, number_classes, parse_directories

MIN_PARALLEL_FILE_COUNT = 400
OPTION_NAMES = ("frames", "preparation", "protocol", "joint_names")


class Labeling(NamedTuple):
    """The class names, each file's class index and split, the protocol in effect, and notes for the user."""

    class_names: list[str]
    labels: list[int]
    is_test: list[bool]
    protocol: str
    notes: list[str]


def label_files(root: Path, files: list[Path], options: DataOptions) -> Labeling:
    """Assign a class and a split to each file.

    Args:
        root: The file or directory that the user named.
        files: The motion files at or below `root`.
        options: Selects the rule for files that are not in split directories.

    Raises:
        FeintError: If the directories are ambiguous, or if the protocol does not apply to them.
    """
    root, *files = (Path(os.path.normpath(path.absolute())) for path in (root, *files))
    root = root.parent if root in files else root
    records = parse_directories(root, files, skip_common_parents=True)
    rule = options.protocol or options.automatic_protocol
    if rule == LEGACY_PROTOCOL and _supports_every_fifth(records):
        return _label_every_fifth(files)

    unlabeled_paths = [record.path for record in records if record.label is None]
    if 0 < len(unlabeled_paths) < len(records):
        raise FeintError(f"In {root}, {unlabeled_paths[0]} has no class directory, although other files have one.")
    class_names, labels = number_classes([record.label or root.name for record in records])
    notes = [
        f"Directories below a class directory are not classes: {record.path.relative_to(root)} is in '{record.label}'."
        for record in records
        if record.is_test is None and record.label not in (None, record.path.parent.name)
    ][:1]

    is_test = [record.is_test for record in records]
    if is_test[0] is None:  # the path itself may be test/ or test/walk/
        names = (root.name, root.parent.name) if unlabeled_paths else (root.name,)
        root_is_test = next((IS_TEST[key] for key in map(normalize_name, names) if key in IS_TEST), None)
        if root_is_test is None or options.protocol == "by-name" or (rule == "by-name" and not root_is_test):
            protocol = options.choose_automatic_protocol()
            notes.append("There are no split directories, so about a fifth of the files, by name, are test clips.")
            by_name = [is_test_name(f"{file.parent.name}/{file.name}") for file in files]
            return Labeling(class_names, labels, by_name, protocol, notes)
        is_test = [root_is_test] * len(files)
    protocol = options.choose_protocol((DIRECTORY_PROTOCOL,))
    notes.append("The split follows the directory names.")
    return Labeling(class_names, labels, [bool(test) for test in is_test], protocol, notes)


def _supports_every_fifth(records: list[FileRecord]) -> bool:
    """Whether versions up to 0.3.1 could have trained a model on these files with the every-fifth rule.

    Their only split directories were test/CLASS/ and val/CLASS/, and a file's parent was its class.
    """
    if records[0].is_test is None:
        return True
    in_test_directory = {record.path.parent.parent.name.lower() in ("test", "val") for record in records}
    return len(in_test_directory) == 1 and all(record.label == record.path.parent.name for record in records)


def _label_every_fifth(files: list[Path]) -> Labeling:
    file_counts, is_test = Counter[Path](), []
    for file in files:
        file_counts[file.parent] += 1
        is_test.append(file_counts[file.parent] % 5 == 0)
    note = "Every fifth file of a directory is a test clip. Adding or removing a file changes this split."
    return Labeling(*number_classes([file.parent.name for file in files]), is_test, LEGACY_PROTOCOL, [note])
