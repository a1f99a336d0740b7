"""A pytest plugin that simulates a GPU: `FEINT_DEVICE=cuda pytest -p simulated_gpu`.

All arithmetic stays on the CPU. Tensors sent to "cuda" are marked, and CUDA's rules are enforced on them: devices
may not mix, NumPy may not read them, and `set_sync_debug_mode` detects synchronization.
It does not test kernels or speed.
"""

import threading

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
CROSS_DEVICE_FUNCTIONS = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "_parse_to"}
SYNCHRONIZING_FUNCTIONS = {
    "item",
    "tolist",
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
    "nonzero",
    "unique",
    "equal",
    "allclose",
}


def get_storage(tensor):
    while torch._C._functorch.is_batchedtensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def is_on_gpu(tensor):
    return getattr(get_storage(tensor), "on_gpu", False)


def list_tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def mark_device(result, gpu):
    for tensor in list_tensors(result) if gpu else ():
        get_storage(tensor).on_gpu = True
    return result


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.on_gpu = torch.device(device).type == "cuda"
        return generator


class SimulatedGpu(TorchFunctionMode):
    is_sync_an_error = False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__":
            return self.get_attribute(function, args[0])
        if name in ("to", "cpu", "cuda"):
            return self.move_tensor(args[0], *(args[1:] if name == "to" else [name]), **kwargs)
        if name == "grad":
            gradients = function(*args, **kwargs)
            return tuple(
                mark_device(gradient, is_on_gpu(x))
                for gradient, x in zip(gradients, list_tensors(args[1]), strict=True)
            )
        if name == "__deepcopy__":
            return mark_device(function(*args), is_on_gpu(args[0]))
        if name in CROSS_DEVICE_FUNCTIONS or name == "backward":
            return function(*args, **kwargs)

        inputs = list_tensors(args, kwargs)
        gpu = any(map(is_on_gpu, inputs))
        if name in ("__getitem__", "__setitem__"):
            self.check_index(*args[:2])
        elif gpu and any(x.ndim and not is_on_gpu(x) for x in inputs):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
        if gpu and name in ("numpy", "__array__"):
            raise TypeError("NumPy cannot read a tensor on the GPU")
        if kwargs.get("device") is not None and (kind := torch.device(kwargs["device"]).type) != "meta":
            gpu, kwargs["device"] = kind == "cuda", CPU
            if name in ("tensor", "as_tensor"):
                return self.move_tensor(function(*args, **kwargs), kind)
        if kwargs.get("generator") is not None and getattr(kwargs["generator"], "on_gpu", False) != gpu:
            raise RuntimeError(f"{name}: the generator is on another device")
        if gpu and (name in SYNCHRONIZING_FUNCTIONS or name == "new_tensor"):
            self.record_sync(name)
        return mark_device(function(*args, **kwargs), gpu)

    def get_attribute(self, getter, tensor):
        if not is_on_gpu(tensor):
            return getter(tensor)
        simulated = {"device": GPU, "is_cuda": True, "is_cpu": False}
        return simulated.get(getattr(getter.__self__, "__name__", None), mark_device(getter(tensor), gpu=True))

    def move_tensor(self, tensor, *args, copy=False, **kwargs):
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        gpu = is_on_gpu(tensor) if device is None else device.type == "cuda" or any(map(is_on_gpu, list_tensors(args)))
        if (changes_device := gpu != is_on_gpu(tensor)) and not non_blocking:
            self.record_sync("a blocking copy")
        result = tensor.to(
            dtype or tensor.dtype, copy=copy or changes_device, memory_format=layout or torch.preserve_format
        )
        return mark_device(result, gpu)

    def check_index(self, tensor, index):
        if not is_on_gpu(tensor):
            if any(is_on_gpu(part) and part.ndim for part in list_tensors(index)):
                raise RuntimeError("the index is on the GPU, and the tensor is not")
            return
        for part in index if isinstance(index, tuple) else [index]:
            if isinstance(part, list) or (
                isinstance(part, Tensor) and (part.dtype == torch.bool or not is_on_gpu(part))
            ):
                self.record_sync("indexing")

    def record_sync(self, cause):
        if self.is_sync_an_error:
            raise RuntimeError(f"{cause} synchronizes with the GPU")


def pytest_configure():
    torch.Generator = Generator
    torch.cuda.is_available = lambda: True
    torch.cuda.is_bf16_supported = lambda **_: False
    torch.cuda.get_device_name = lambda _: "simulated GPU"
    torch.accelerator.current_accelerator = lambda **_: None  # keeps optimizers away from the driver
    torch.cuda.set_sync_debug_mode = lambda mode: setattr(SimulatedGpu, "is_sync_an_error", mode == "error")
    run = threading.Thread.run
    threading.Thread.run = lambda thread: (SimulatedGpu().__enter__(), run(thread))
    SimulatedGpu().__enter__()
