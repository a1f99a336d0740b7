"""The base class of registered networks, which tell the inference model more than a user's module can."""

from collections.abc import Callable

from torch import Tensor, nn

from feint.storage.tensors import hash_tensors


class Network(nn.Module):
    """A network whose logits are a sum over streams, such as joints and bones.

    Intermediate features are channels-last, and submodules that can fuse a batch norm have `fuse_norms()`.
    """

    cpu_chunk_size = 8
    """How many inputs to pass at once so that the activations stay in the CPU's cache."""
    batch_repeat_count = 1
    """How many times the first axis of a block's output runs through the samples."""

    def forward_streams(self, x: Tensor) -> Tensor:
        """Return each stream's logits, of shape (N, streams, classes)."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_streams(x).sum(1)

    def bind_mask(self, mask: Tensor) -> Callable[[Tensor], Tensor]:
        """Return `forward_streams` of a fused network, for inputs that are zero outside the perturbation mask."""
        return self.forward_streams

    def list_feature_layers(self) -> list[str]:
        """Name the blocks, from first to last."""
        raise NotImplementedError


class PluginModule(nn.Module):
    """The part of a `Network` that runs a plug-in's module.

    Attributes:
        module: The plug-in's module.
        entry_module: The Python module that the plug-in's entry point names.
    """

    def __init__(self, module: nn.Module, entry_module: str) -> None:
        super().__init__()
        self.module, self.entry_module = module, entry_module


def hash_state_dict(module: nn.Module) -> str:
    """Hash a module's parameters and buffers."""
    return hash_tensors({name: value for name, value in module.state_dict().items() if isinstance(value, Tensor)})
