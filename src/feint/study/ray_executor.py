"""Running a study's tasks on Ray."""

import logging
import os
import re
import site
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import torch

from feint.errors import FeintError
from feint.runtime.allocator import tune_allocator
from feint.storage.cache import get_cache_directory
from feint.study.executors import Executor, FatalDeviceError, TaskResult, run_task
from feint.study.tasks import Task

MAX_RETRIES = 5
HOME_VARIABLES = ("HOME", "USERPROFILE")  # Python reads the second on Windows
LATEST_VERIFIED_RAY_VERSION = (2, 61)  # `disable_ray_telemetry` relies on Ray's internals
# Ray also reports Apple, Intel and MetaX devices as its "GPU" resource. AMD devices are CUDA devices to PyTorch.
NON_CUDA_ACCELERATOR = re.compile(r"accelerator_type:(M\d(-\w+)?|Apple.*|Intel.*|MXC.*)")


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for a block, then restore or remove each of them."""
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def disable_ray_telemetry() -> Iterator[None]:
    """Keep a Ray head that starts within this block from contacting any other host.

    Even with usage reporting off, a head reports that it is off, and queries cloud metadata services unless its home
    holds a launch file.
    """
    home = get_cache_directory("ray")
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    variables = {"PYTHONUSERBASE": site.getuserbase(), "RAY_USAGE_STATS_REPORT_URL": ""}
    with override_environment(variables | dict.fromkeys(HOME_VARIABLES, str(home))):
        yield


class RayExecutor(Executor):
    """Spreads tasks over a cluster's CUDA GPUs or, without any, its cores. Ray retries the task of a lost worker."""

    def __init__(self, address: str) -> None:
        super().__init__()
        local = address == "local"
        device_type, device_index = _parse_device_variable()
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        if local:  # despite its name, this keeps Ray on loopback on every system
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        try:
            import ray
        except ImportError:
            raise FeintError("--ray needs Ray. Install Feint with its 'ray' extra: pip install '.[ray]'.") from None
        try:
            if local:
                _start_local_cluster(ray, device_type, device_index)
            else:
                ray.init(address, logging_level="WARNING")
        except (ConnectionError, ValueError, OSError) as error:
            raise FeintError(f"Cannot join a Ray cluster at '{address}': {error}") from error
        self.ray = ray
        self.uses_gpus = device_type == "cuda" or (not device_type and any(map(_count_cuda_gpus, self._list_nodes())))
        # A GPU task sees only its assigned GPU, so no index is forwarded. Any other task sees all of its node's GPUs,
        # and must be kept off them.
        self.environment = {
            "FEINT_CACHE": str(get_cache_directory("")),
            "FEINT_DEVICE": device_type if self.uses_gpus else "cpu",
        }
        if local:  # workers get the real home back, which holds downloaded weights
            self.environment |= dict.fromkeys(HOME_VARIABLES, str(Path.home()))
        # CUDA reads its visible devices once for each process, so a GPU worker must exit after one task. Ray accepts
        # `max_calls`, and infers it from `num_gpus`, only here and not in `.options()`.
        gpu_options = {"num_gpus": 1, "max_calls": 1, "retry_exceptions": [FatalDeviceError]}
        declare_remote = ray.remote(max_retries=MAX_RETRIES, **(gpu_options if self.uses_gpus else {"num_gpus": 0}))
        self.remote = declare_remote(_run_worker_task)

    def run_tasks(self, tasks: list[Task]) -> Iterator[tuple[Task, TaskResult]]:
        if not tasks:
            return
        dumps, cpu_count = self.ray.cloudpickle.dumps, self._choose_cpu_count(len(tasks))
        submit = self.remote.options(num_cpus=cpu_count).remote
        pending = {submit(sys.path, self.environment, cpu_count, dumps(task)): task for task in tasks}
        while pending:
            (ready,), _ = self.ray.wait(list(pending))
            try:
                result = self.ray.get(ready)
            except self.ray.exceptions.RayError as error:
                result = TaskResult(error=_describe_ray_error(error))
            yield pending.pop(ready), result

    def _list_nodes(self) -> list[dict[str, float]]:
        """Return the resources of each live node that can run tasks."""
        return [node["Resources"] for node in self.ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]

    def _choose_cpu_count(self, task_count: int) -> int:
        """Return the CPUs, and so the threads, of each task in a stage. The count fits on every eligible node."""
        nodes, thread_setting = self._list_nodes(), os.environ.get("OMP_NUM_THREADS", "")
        if self.uses_gpus:
            limits = [node["CPU"] / gpu_count for node in nodes if (gpu_count := _count_cuda_gpus(node))]
        else:
            limits = [node["CPU"] for node in nodes]
        cpu_count = max(int(min(limits, default=1)), 1)
        if thread_setting.isdecimal():
            return max(min(cpu_count, int(thread_setting)), 1)
        # Prefer parallel tasks to threads: use the largest count with which all tasks still run at once.
        while not self.uses_gpus and cpu_count > 1 and sum(limit // cpu_count for limit in limits) < task_count:
            cpu_count -= 1
        return cpu_count


def _parse_device_variable() -> tuple[str, int | None]:
    """Return the type and index in `FEINT_DEVICE`. The type is empty if the variable is unset."""
    value = os.environ.get("FEINT_DEVICE", "")
    if not re.fullmatch(r"((cpu|cuda)(:[0-9]+)?)?", value):
        raise FeintError(f"Expected FEINT_DEVICE to be cpu, cuda or cuda:INDEX, got '{value}'.")
    device_type, _, index = value.partition(":")
    return device_type, int(index) if index else None


def _start_local_cluster(ray: ModuleType, device_type: str, device_index: int | None) -> None:
    """Start Ray on this machine, with only the GPUs that PyTorch can use and `FEINT_DEVICE` allows."""
    gpu_count = torch.cuda.device_count() if device_type != "cpu" and torch.cuda.is_available() else 0
    variables = {}
    if device_type == "cuda" and (device_index or 0) >= gpu_count:
        raise FeintError(f"FEINT_DEVICE is '{os.environ['FEINT_DEVICE']}', but the CUDA GPU count is {gpu_count}.")
    if device_type == "cuda" and device_index is not None:
        visible_ids = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpu_id = visible_ids.split(",")[device_index].strip() if visible_ids else str(device_index)
        gpu_count, variables = 1, {"CUDA_VISIBLE_DEVICES": gpu_id}
    if tuple(map(int, re.findall(r"\d+", ray.__version__)[:2])) > LATEST_VERIFIED_RAY_VERSION:
        logging.getLogger("feint").warning(
            "Ray %s may contact cloud metadata or usage services: Feint is verified to prevent that up to Ray %d.%d.",
            ray.__version__,
            *LATEST_VERIFIED_RAY_VERSION,
        )
    with disable_ray_telemetry(), override_environment(variables):
        ray.init("local", logging_level="WARNING", include_dashboard=False, num_gpus=gpu_count)


def _count_cuda_gpus(resources: Mapping[str, float]) -> float:
    return 0 if any(map(NON_CUDA_ACCELERATOR.fullmatch, resources)) else resources.get("GPU", 0)


def _describe_ray_error(error: Exception) -> str:
    if isinstance(cause := getattr(error, "cause", None), FeintError):
        return str(cause)
    last_line = str(error).strip().rpartition("\n")[2]
    return f"{type(error).__name__}: {last_line}"


def _run_worker_task(paths: list[str], environment: dict[str, str], thread_count: int, pickled: bytes) -> TaskResult:
    """The task is unpickled only once the driver's import path is in place, since it may name a user's module."""
    import ray

    sys.path += [path for path in paths if path not in sys.path]
    os.environ.update(environment)
    tune_allocator()
    torch.set_num_threads(thread_count)  # a reused worker would keep the count of its first task
    return run_task(ray.cloudpickle.loads(pickled))
