"""The SGAHMC posterior sampler."""

from typing import Any

import torch
from torch import Tensor


class SGAHMC(torch.optim.Optimizer):
    """Scale-adapted stochastic-gradient Hamiltonian Monte Carlo (Springenberg et al., 2016).

    From gradients of an energy U, it samples from exp(-U). The gradients' scale v adapts for `burn_in` steps only.
    Each weight's friction F is set so that step_size * F / sqrt(v) equals `damping`.
    """

    def __init__(self, weights: Tensor, step_size: float, damping: float, burn_in: int) -> None:
        super().__init__([weights], {"step": step_size, "damping": damping, "burn_in": burn_in})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        (weights,), step_size, damping = group["params"], group["step"], group["damping"]
        state = self.state[weights]
        if not state:
            state.update(count=0, square=torch.zeros_like(weights), momentum=torch.zeros_like(weights))
        state["count"] += 1
        if state["count"] <= group["burn_in"]:
            state["square"].lerp_(weights.grad.square(), 1 / state["count"])
        learning_rate = step_size**2 * state["square"].clamp_min(1).rsqrt()  # bounded if burn-in saw no gradient
        noise = (2 * damping * learning_rate - step_size**4).clamp_min(0).sqrt() * torch.randn_like(weights)
        state["momentum"] += noise - learning_rate * weights.grad - damping * state["momentum"]
        weights += state["momentum"]
