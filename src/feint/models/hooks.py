"""Temporary changes to a module: forward hooks and evaluation mode."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn


@contextmanager
def attach_forward_hooks(
    modules: Iterable[nn.Module], hook: Callable[[nn.Module, tuple, Tensor], Tensor | None]
) -> Iterator[None]:
    """Register `hook` on each of `modules` for the duration of the block."""
    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(hook))
        yield


@contextmanager
def use_eval_mode(module: nn.Module) -> Iterator[None]:
    """Put a module in evaluation mode, and afterwards restore the mode of each submodule."""
    training_submodules = [submodule for submodule in module.modules() if submodule.training]
    try:
        for submodule in training_submodules:
            submodule.training = False
        yield
    finally:
        for submodule in training_submodules:
            submodule.training = True
