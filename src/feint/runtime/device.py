"""Device selection and floating-point precision."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, Literal

import torch
from torch import nn

from feint.errors import FeintError

Precision = Literal["auto", "float32"]


def get_default_device() -> torch.device:
    """Return the device that `FEINT_DEVICE` names; by default CUDA if it is available, and otherwise the CPU.

    Raises:
        FeintError: If the named device is not available.
    """
    name = os.environ.get("FEINT_DEVICE") or ("cuda" if torch.cuda.is_available() else "cpu")
    if name.partition(":")[0] not in (("cpu", "cuda") if torch.cuda.is_available() else ("cpu",)):
        raise FeintError(f"FEINT_DEVICE is '{name}', which is not available here. Use cpu, or cuda with a GPU.")
    return torch.device(name)


def get_compute_dtype(device: torch.device, precision: Precision = "auto") -> torch.dtype:
    """Choose bfloat16 where the device has instructions for it; emulated, it is slower than float32."""
    if precision == "float32":
        return torch.float32
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if has_bfloat16 else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Return a context that autocasts to bfloat16 if that is `dtype`, and otherwise disables autocasting."""
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Keep a GPU's float32 convolutions, RNNs and matrix products from rounding their inputs to 10 bits.

    Backward kernels read these flags when they run, so the block must enclose the backward pass too.
    """
    cudnn: Any = torch.backends.cudnn
    backends = cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul
    saved = [backend.fp32_precision for backend in backends]
    if "tf32" not in saved:
        yield
        return
    cudnn.allow_tf32 = False  # `cudnn.flags` raises an error if this older flag disagrees with the newer two
    for backend in backends:
        backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.allow_tf32 = saved[0] == "tf32"
        for backend, precision in zip(backends, saved, strict=True):
            backend.fp32_precision = precision


@contextmanager
def disable_cudnn() -> Iterator[None]:
    """Use PyTorch's own kernels. cuDNN has no backward pass for a recurrent layer in evaluation mode."""
    was_enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = was_enabled


def describe_hardware() -> str:
    """Name the default device: the GPU, or the CPU with its thread count."""
    device = get_default_device()
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{torch.cpu.get_capabilities().get('cpu_name') or platform.machine()}, {torch.get_num_threads()} threads"


def get_module_device(module: nn.Module) -> torch.device:
    """Return the device of the first parameter or buffer; the CPU if there is none."""
    return next(chain(module.parameters(), module.buffers()), torch.empty(0)).device
