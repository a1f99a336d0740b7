"""Periodic checkpoints, from which an interrupted job resumes."""

import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from feint.storage.artifact import Artifact, load_if_valid

MIN_SAVE_INTERVAL_SECONDS = 10.0
MAX_SAVE_TIME_FRACTION = 0.03


class Checkpoint:
    """A file of nested dicts, lists and tensors, such as an optimizer's state.

    Args:
        path: The checkpoint file. None disables checkpointing.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.next_save_time = time.monotonic() + MIN_SAVE_INTERVAL_SECONDS

    @property
    def is_due(self) -> bool:
        """Whether the save interval has elapsed."""
        return self.path is not None and time.monotonic() >= self.next_save_time

    def save(self, state: dict[str, Any]) -> None:
        """Write `state` atomically and schedule the next save."""
        if self.path is not None:
            start_time = time.monotonic()
            tensors: dict[str, Tensor] = {}
            Artifact("checkpoint", tensors, {"state": _encode_state(state, tensors)}).save(self.path)
            self.next_save_time = start_time + max(
                MIN_SAVE_INTERVAL_SECONDS, (time.monotonic() - start_time) / MAX_SAVE_TIME_FRACTION
            )

    def load_state(self) -> dict[str, Any] | None:
        """Return the saved state, or None if the file is missing or corrupt. Tuples are restored as lists."""
        artifact = None if self.path is None else load_if_valid(self.path, "checkpoint")
        return None if artifact is None else _decode_state(artifact.metadata["state"], dict(artifact.tensors))

    def delete_file(self) -> None:
        """Delete the checkpoint file, if it exists."""
        if self.path is not None:
            self.path.unlink(missing_ok=True)


def restore_optimizer(optimizer: torch.optim.Optimizer, state_dict: dict[str, Any]) -> None:
    """Load `state_dict`, giving each moment its parameter's memory format, which fused optimizers require."""
    optimizer.load_state_dict(state_dict)
    for weight, state in optimizer.state.items():
        for name, value in state.items():
            if isinstance(value, Tensor) and value.shape == weight.shape:
                state[name] = torch.empty_like(weight).copy_(value)


def _encode_state(value: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, Tensor):
        name = str(len(tensors))
        tensors[name] = value
        return {"tensor": name}
    if isinstance(value, dict):  # as pairs, since an optimizer's keys are integers and JSON's are not
        return {"pairs": [[key, _encode_state(item, tensors)] for key, item in value.items()]}
    return [_encode_state(item, tensors) for item in value] if isinstance(value, list | tuple) else value


def _decode_state(value: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, dict):
        if "tensor" in value:
            return tensors[value["tensor"]]
        return {key: _decode_state(item, tensors) for key, item in value["pairs"]}
    return [_decode_state(item, tensors) for item in value] if isinstance(value, list) else value
