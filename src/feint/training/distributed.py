"""Data-parallel training under torchrun."""

import inspect
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from feint.runtime.device import get_default_device


@contextmanager
def init_process_group() -> Iterator[None]:
    """Initialize the default process group for a block, if torchrun started this process."""
    if not dist.is_torchelastic_launched():
        yield
        return
    uses_cuda = get_default_device().type == "cuda"
    if uses_cuda:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if uses_cuda and dist.is_nccl_available() else "gloo")  # Windows has no NCCL
    try:
        with warnings.catch_warnings():
            # The gradient of a 1 x 1 kernel differs from its weight only in the strides of axes of size 1.
            warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
            yield
    finally:
        dist.destroy_process_group()


def get_rank_and_world_size() -> tuple[int, int]:
    """Return this process's rank and the number of processes; (0, 1) without a process group."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


class _LossModule(nn.Module):
    """Presents a loss computation, with any number of passes through `state`, as one forward pass."""

    def __init__(self, state: nn.Module) -> None:
        super().__init__()
        self.state = state

    def forward(self, compute_loss: Callable[[], Tensor]) -> Tensor:
        return compute_loss()


def parallelize_loss(state: nn.Module, *, may_skip_parameters: bool) -> Callable[[Callable[[], Tensor]], Tensor]:
    """Return a function that evaluates a loss closure so that its backward pass averages gradients over processes.

    Buffers, such as batch norm statistics, are local to each process.

    Args:
        state: Holds every trained parameter, on its final device.
        may_skip_parameters: Whether the loss may be independent of some parameters, which each step must then find.
    """
    module = _LossModule(state)
    if not dist.is_initialized():
        return module
    is_renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters  # PyTorch 2.13
    options: dict = {"forward_sync_buffers" if is_renamed else "broadcast_buffers": False}
    return DistributedDataParallel(module, find_unused_parameters=may_skip_parameters, **options)
