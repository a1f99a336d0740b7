"""Mock GPUs, and a task that reports where it ran."""

import os
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch


@dataclass
class ProbeTask:
    """Raises `error`, or else reports its environment."""

    error: Exception | None = None
    label: str = "probe"

    def load_or_compute(self) -> SimpleNamespace:
        if self.error:
            raise self.error
        return SimpleNamespace(checksum="", metadata=dict(os.environ, thread_count=torch.get_num_threads()))


def mock_gpus(monkeypatch: pytest.MonkeyPatch, gpu_count: int) -> None:
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu_count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
