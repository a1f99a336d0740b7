"""The interface of a data format's reader. Does not import PyTorch."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feint.core.dataset import Dataset

FileSelector = str | Callable[[Path, list[Path]], list[Path]]


@dataclass(frozen=True)
class ReadRequest:
    """The input of a reader.

    Attributes:
        format: The reader's registered name, for `Dataset.format`.
        path: The file or directory that was passed to `load_dataset`.
        files: The files that the reader selected. Never empty.
        options: The user's options, over the values that the model or domain in `like` defines. Only options that the
            reader accepts occur. A model's protocol is in `training_metadata` instead.
        training_metadata: The `format`, `protocol` and `joint_names` of the model's training data, where recorded.
        code_hash: A hash of a plug-in's code, for cache keys. None for a built-in reader.
        expected_domain: The serialized domain of the model or domain in `like`; empty without one.
    """

    format: str
    path: Path
    files: list[Path]
    options: Mapping[str, Any]
    training_metadata: Mapping[str, Any]
    code_hash: str | None
    expected_domain: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Reader:
    """A data format, which a plug-in registers in the entry point group `feint.readers`.

    For skeleton data, `make_skeleton_reader` adds clip preparation and caching.

    Attributes:
        selector: A regular expression that must match the entire file name, ignoring case. Alternatively a function
            of the user's path and all files at or below it, which returns the files of this format, or an empty list.
        read: Builds the data set. Raises `FeintError` for invalid files.
        option_names: The options that `load_dataset` accepts for this format.
        implied_options: Option values that the format always satisfies. They are accepted and have no effect.
        is_preferred: A predicate on all files. If true, this reader is tried before other readers of the same origin
            (plug-in or built-in).
        restricted_options: Options outside `option_names` that are passed to `read` if they have the given value.
    """

    selector: FileSelector
    read: Callable[[ReadRequest], "Dataset"]
    option_names: tuple[str, ...] = ()
    implied_options: Mapping[str, Any] = field(default_factory=dict)
    is_preferred: Callable[[list[Path]], bool] = lambda files: False
    restricted_options: Mapping[str, Any] = field(default_factory=dict)

    def accepts_option(self, name: str, value: Any) -> bool:
        """Return whether `read` takes the option `name` with this value."""
        return name in self.option_names or (name, value) in self.restricted_options.items()

    def select_files(self, path: Path, files: list[Path]) -> list[Path]:
        """Return the subset of `files`, the listing of `path`, that is in this format."""
        return match_file_names(self.selector, files) if isinstance(self.selector, str) else self.selector(path, files)


def match_file_names(pattern: str, files: Iterable[Path]) -> list[Path]:
    """Return the files whose entire name matches the regular expression `pattern`, ignoring case."""
    expression = re.compile(pattern, re.IGNORECASE)
    return [file for file in files if expression.fullmatch(file.name)]
