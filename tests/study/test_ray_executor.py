import os
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import pytest
import torch
from support.devices import ProbeTask, mock_gpus

from feint import FeintError
from feint.study.executors import FatalDeviceError
from feint.study.ray_executor import RayExecutor

CUDA_NODE = {"CPU": 32, "GPU": 4, "accelerator_type:H100": 1}


APPLE_NODE = {"CPU": 8, "GPU": 1, "accelerator_type:M2-Pro": 1}


class FakeRay:
    """Records its arguments, and runs each task in this process when its result is requested."""

    __version__ = "2.61.0"
    cloudpickle = pickle
    exceptions = SimpleNamespace(RayError=RuntimeError)

    def __init__(self) -> None:
        self.node_resources: list[dict[str, int]] = []

    def init(self, address: str, **options: Any) -> None:
        self.init_options, self.init_environment = options, dict(os.environ)

    def nodes(self) -> list[dict[str, Any]]:
        dead_node = {"Alive": False, "Resources": {"CPU": 1, "GPU": 1}}
        return [dead_node, *({"Alive": True, "Resources": resources} for resources in self.node_resources)]

    def remote(self, **decorator_options: Any) -> Callable:
        self.decorator_options = decorator_options

        def set_options(function: Callable, task_options: dict[str, Any]) -> SimpleNamespace:
            self.task_options = task_options
            return SimpleNamespace(remote=lambda *arguments: lambda: function(*arguments))

        return lambda function: SimpleNamespace(options=lambda **options: set_options(function, options))

    def wait(self, references: list[Callable]) -> tuple[list[Callable], list[Callable]]:
        return references[:1], references[1:]

    def get(self, reference: Callable) -> Any:
        try:
            with patch.dict(os.environ, FEINT_DEVICE="the worker's own value"):
                return reference()
        except Exception as error:
            wrapper = RuntimeError("remote traceback")
            wrapper.cause = error
            raise wrapper from None


@pytest.fixture
def ray(monkeypatch: pytest.MonkeyPatch) -> Iterator[FakeRay]:
    fake, thread_count = FakeRay(), torch.get_num_threads()
    monkeypatch.setitem(sys.modules, "ray", fake)
    with patch.dict(os.environ):
        for name in ("FEINT_DEVICE", "OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES", "USERPROFILE"):
            os.environ.pop(name, None)
        yield fake
    torch.set_num_threads(thread_count)


@pytest.mark.parametrize(
    ("variables", "nodes", "task_count", "expected"),
    [
        ({}, [CUDA_NODE, {"CPU": 12, "GPU": 2}, {"CPU": 1}], 50, (1, 6, "")),
        ({}, [APPLE_NODE], 50, (0, 1, "cpu")),
        ({}, [APPLE_NODE], 2, (0, 4, "cpu")),
        ({}, [{"CPU": 6}, {"CPU": 6}, {}], 3, (0, 3, "cpu")),
        ({}, [{"CPU": 4}, {"CPU": 64}], 1, (0, 4, "cpu")),
        ({"OMP_NUM_THREADS": "2"}, [APPLE_NODE], 1, (0, 2, "cpu")),
        ({"OMP_NUM_THREADS": "32"}, [CUDA_NODE], 1, (1, 8, "")),
        ({"FEINT_DEVICE": "cpu"}, [CUDA_NODE], 50, (0, 1, "cpu")),
        ({"FEINT_DEVICE": "cuda:1"}, [CUDA_NODE], 1, (1, 8, "cuda")),
        ({"FEINT_DEVICE": "cuda"}, [{"CPU": 64}], 1, (1, 1, "cuda")),
    ],
)
def test_task_resources_follow_the_nodes_and_the_device(
    variables: dict[str, str], nodes: list, task_count: int, expected: tuple[int, int, str], ray: FakeRay
) -> None:
    gpu_count, cpu_count, device = expected
    os.environ.update(variables)
    ray.node_resources = nodes
    results = list(RayExecutor("cluster-address").run_tasks([ProbeTask()] * task_count))
    assert len(results) == task_count
    assert ray.decorator_options["num_gpus"] == gpu_count
    assert ray.decorator_options.get("max_calls") == (1 if gpu_count else None)
    assert ray.task_options == {"num_cpus": cpu_count}
    assert (results[0][1].metadata["FEINT_DEVICE"], results[0][1].metadata["thread_count"]) == (device, cpu_count)


@pytest.mark.parametrize(
    ("device", "gpu_count", "expected"),
    [("", 0, (0, "4,6")), ("", 2, (2, "4,6")), ("cpu", 2, (0, "4,6")), ("cuda:1", 2, (1, "6"))],
)
def test_local_cluster_gets_only_the_visible_cuda_gpus(
    device: str, gpu_count: int, expected: tuple[int, str], ray: FakeRay, monkeypatch: pytest.MonkeyPatch
) -> None:
    mock_gpus(monkeypatch, gpu_count)
    os.environ.update(FEINT_DEVICE=device, CUDA_VISIBLE_DEVICES="4,6")
    RayExecutor("local")
    assert (ray.init_options["num_gpus"], ray.init_environment["CUDA_VISIBLE_DEVICES"]) == expected
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "4,6"


@pytest.mark.parametrize("device", ["mps", "cuda:x", "cuda:2"])
@pytest.mark.usefixtures("ray")
def test_unusable_device_is_rejected(device: str, monkeypatch: pytest.MonkeyPatch) -> None:
    mock_gpus(monkeypatch, 2)
    os.environ["FEINT_DEVICE"] = device
    with pytest.raises(FeintError, match=f"FEINT_DEVICE.*'{device}'"):
        RayExecutor("local")


def test_only_the_local_head_gets_the_temporary_home(ray: FakeRay, caplog: pytest.LogCaptureFixture) -> None:
    home = str(Path.home())
    ((_, result),) = RayExecutor("local").run_tasks([ProbeTask()])
    for name in ("HOME", "USERPROFILE"):
        assert Path(ray.init_environment[name], "ray_bootstrap_config.yaml").exists()
        assert result.metadata[name] == home
    assert str(Path.home()) == home
    assert "USERPROFILE" not in os.environ
    assert not caplog.text
    ray.__version__ = "2.100.0"
    RayExecutor("local")
    assert "Ray 2.100.0 may contact" in caplog.text


def test_fatal_worker_error_is_retried_and_other_tasks_complete(ray: FakeRay) -> None:
    ray.node_resources = [CUDA_NODE]
    tasks = [ProbeTask(RuntimeError("CUDA error: launch failure")), ProbeTask()]
    failed, succeeded = (result for _, result in RayExecutor("cluster-address").run_tasks(tasks))
    assert ray.decorator_options["retry_exceptions"] == [FatalDeviceError]
    assert failed.error.startswith("The task 'probe' left the GPU unusable")
    assert succeeded.error is None
