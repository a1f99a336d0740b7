"""Loading third-party PyTorch checkpoints without executing their code."""

import pickle
import re
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from feint.errors import FeintError, wrap_read_errors
from feint.limits import check_compression_ratio
from feint.storage.discovery import validate_file
from feint.storage.safe_pickle import make_unsafe_global_error

WRAPPER_PREFIXES = re.compile(r"^(module\.|_orig_mod\.)+")
STATE_DICT_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net")
MAX_PLACEHOLDER_COUNT = 32
# What logs and configurations call when they are unpickled. mmengine's HistoryBuffer stores its methods by `getattr`.
METADATA_CALLABLES = re.compile(
    r"numpy\.(dtype|_?core\.(multiarray\.(scalar|_reconstruct)|numeric\._frombuffer)|random\._pickle\.\w+)"
    r"|(mmengine|mmcv|easydict|omegaconf|yacs|collections|datetime|pathlib)\.[\w.]+"
    r"|getattr|bytes|dict|list|frozenset|range|slice"
)
MAPPING_CLASSES = re.compile(r"dict$|CfgNode$", re.IGNORECASE)


class _UnsafeGlobalError(FeintError):
    def __init__(self, path: Path, name: str) -> None:
        super().__init__(*make_unsafe_global_error(path, name).args)
        self.name = name


def load_torch(path: Path) -> Any:
    """Load a `torch.save` file or a safetensors file onto the CPU.

    Raises:
        FeintError: If the file is corrupt, or contains anything but tensors and plain containers.
    """
    validate_file(path)
    with wrap_read_errors(path, "PyTorch tensors (is the download complete?)"):
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        if is_zip := zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_compression_ratio(archive)
        try:
            return torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
        except pickle.UnpicklingError as error:
            match = re.search(r"GLOBAL (\S+)", str(error))
            if match is None:
                raise ValueError("expected only tensors and plain containers") from error
            raise _UnsafeGlobalError(path, match[1]) from error


def load_state_dict(path: Path) -> dict[str, Tensor]:
    """Load the weights of a training file, and discard its logs, configuration and optimizer state.

    No class or function that the file names is imported: PyTorch's weights-only unpickler gets a placeholder for each.

    Raises:
        FeintError: If the file is corrupt, has no state dict, or calls a function outside `METADATA_CALLABLES`.
    """
    placeholders: dict[str, type] = {}
    while True:
        # PyTorch's error message omits the module of a built-in.
        safe_globals: list[Any] = [
            (cls, name if "." in name else f"builtins.{name}") for name, cls in placeholders.items()
        ]
        try:
            with torch.serialization.safe_globals(safe_globals):
                contents = load_torch(path)
            break
        except _UnsafeGlobalError as error:
            if error.name in placeholders or len(placeholders) == MAX_PLACEHOLDER_COUNT:
                raise
            placeholders[error.name] = _make_placeholder_class(path, error.name)
    for name, cls in placeholders.items():
        if isinstance(_select_weights(contents), cls):  # a pickled module
            raise make_unsafe_global_error(path, name)
    return extract_state_dict(contents, path)


def _make_placeholder_class(path: Path, name: str) -> type:
    """Return a class that replaces the global `name` in a pickle, and discards its arguments and state."""

    class Placeholder(list[object]):  # the unpickler appends only to lists, and sets items only on built-in mappings
        def __new__(cls, *_: object) -> Any:
            if name == "collections.deque":  # PyTorch 2.11 appends only to plain lists
                return []
            return OrderedDict() if MAPPING_CLASSES.search(name) else super().__new__(cls)

        def __init__(self, *_: object) -> None:  # reached by a call, but not by the restoring of a plain object
            if not METADATA_CALLABLES.fullmatch(name):
                raise make_unsafe_global_error(path, name)

        def __setstate__(self, _: object) -> None:
            pass

    return Placeholder


def _select_weights(contents: Any) -> Any:
    for key in STATE_DICT_KEYS:
        if isinstance(contents, dict) and isinstance(contents.get(key), dict | list):
            contents = contents[key]
    return contents


def extract_state_dict(contents: Any, path: Path) -> dict[str, Tensor]:
    """Find the weights in a checkpoint, and strip the prefixes that DataParallel and torch.compile add."""
    contents = _select_weights(contents)
    items = contents.items() if isinstance(contents, dict) else ()
    tensors = {WRAPPER_PREFIXES.sub("", str(name)): value for name, value in items if isinstance(value, Tensor)}
    if not tensors:
        raise FeintError(
            f"{path} does not contain a state dict (names mapped to tensors), either at the top level or under "
            f"{', '.join(STATE_DICT_KEYS)}."
        )
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise FeintError(f"{path} has NaN or infinite values in '{name}'.")
    return tensors
