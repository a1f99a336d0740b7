"""The worst-case weight step, and running moments of weights (SWAG)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

FINITE_DIFFERENCE_STEP = 0.1
SWAG_SAMPLE_COUNT = 300


def compute_dual_gradient(compute_gradient: Callable[[Tensor], Tensor], weights: Tensor, radius: float) -> Tensor:
    """Return the gradient at the worst-case weights within `radius`, to first order (TASAR, equations 5 to 8).

    The last axis holds the weights of one model.
    """
    gradient = compute_gradient(weights)
    if radius == 0:
        return gradient
    direction = gradient / gradient.norm(dim=-1, keepdim=True).clamp_min(1e-20)
    return gradient + radius / FINITE_DIFFERENCE_STEP * (
        compute_gradient(weights + FINITE_DIFFERENCE_STEP * direction) - gradient
    )


class RunningMoments(nn.Module):
    """The running mean and standard deviation of weights (diagonal SWAG), by Welford's method."""

    mean: Tensor
    scatter: Tensor
    steps: Tensor

    def __init__(self, initial_weights: Tensor, step_count: int) -> None:
        super().__init__()
        self.interval = max(step_count // SWAG_SAMPLE_COUNT, 1)
        self.register_buffer("mean", torch.zeros_like(initial_weights))
        self.register_buffer("scatter", torch.zeros_like(initial_weights))
        self.register_buffer("steps", torch.tensor(0))

    @torch.no_grad()
    def update_moments(self, weights: Tensor) -> None:
        """Count one step, and add `weights` to the moments at every `interval`-th step."""
        sample_count, remainder = divmod(int(self.steps), self.interval)
        self.steps += 1
        if not remainder:
            delta = weights - self.mean
            self.mean += delta / (sample_count + 1)
            self.scatter += delta * (weights - self.mean)

    @property
    def deviation(self) -> Tensor:
        """The standard deviation of each weight."""
        return (self.scatter / ((int(self.steps) - 1) // self.interval + 1)).clamp_min(0).sqrt()
