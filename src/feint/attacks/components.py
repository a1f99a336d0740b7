"""Reusable recipe components."""

from collections.abc import Callable
from functools import reduce

from torch import Tensor

from feint.core.tensor_ops import normalize_mean_abs

Component = Callable[[Tensor], Tensor]


def identity(x: Tensor) -> Tensor:
    """Return `x` unchanged."""
    return x


def sum_streams(stream_logits: Tensor) -> Tensor:
    """Sum (N, streams, classes) logits to (N, classes)."""
    return stream_logits.sum(1)


def chain(*components: Component) -> Component:
    """Compose components from left to right: `chain(f, g)(x)` is `g(f(x))`.

    Args:
        *components: Functions from a tensor to a tensor.
    """
    return lambda x: reduce(lambda value, component: component(value), components, x)


class Momentum:
    """A gradient filter that accumulates m <- decay * m + g / mean|g| (Dong et al., 2018, equation 6).

    It holds the state of one batch, so create it inside `recipe`.

    Args:
        decay: The factor on the accumulated gradient. With 0, the filter only normalizes.
        element_counts: `run.element_counts`, which excludes padding and auxiliary channels from the mean. Only the
            step rule `raw` depends on it.
    """

    def __init__(self, decay: float, element_counts: Tensor | int | None = None) -> None:
        self.decay, self.element_counts = decay, element_counts
        self.total: Tensor | None = None

    def __call__(self, gradient: Tensor) -> Tensor:
        """Accumulate an (N, *shape) gradient, normalized per sample, and return m."""
        gradient = normalize_mean_abs(gradient, self.element_counts)
        self.total = gradient if self.total is None else gradient.add_(self.total, alpha=self.decay)
        return self.total
