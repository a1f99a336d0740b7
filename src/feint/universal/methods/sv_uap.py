"""Khrulkov and Oseledets, "Art of singular vectors and universal adversarial perturbations", CVPR 2018."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from feint.core.tensor_ops import normalize_mean_abs
from feint.universal.method import UniversalAttack
from feint.universal.samplers import Batch, BatchSampler, make_data_sampler
from feint.universal.state import FitState


class SVUAP(UniversalAttack):
    """The (p, q)-singular vector of an early layer's Jacobian on one fixed batch, by the power method."""

    passes: int = Field(default=3840, ge=1)
    batch_size: int = Field(default=64, ge=1)
    q: float = Field(default=10.0, gt=1)
    """The order of the norm of the layer's response that is maximized."""
    layer: str | None = None
    """The layer whose Jacobian is used; None for the feature layer at a quarter of the depth."""

    def source(self, fit: FitState) -> BatchSampler:
        sampler = make_data_sampler(fit.data, self.seed)
        fixed_batch = sampler(0, self.batch_size)
        return lambda step, size: fixed_batch if size == self.batch_size else sampler(step, size)

    def initialize_delta(self, fit: FitState) -> None:
        fit.delta.data = fit.element_bound * fit.make_rng(1).sample_signs(*fit.domain.shape)

    def estimate_gradient_passes(self, batch_size: int) -> int:
        return 2 * batch_size

    def step(self, fit: FitState, batch: Batch) -> int:
        chunk_sums = fit.model.map_chunks(lambda rows: self.compute_power_iteration(fit, batch.x[rows]), len(batch))
        total = torch.stack(chunk_sums).sum(0)
        fit.delta.data = fit.budget.eps * fit.budget.compute_ascent_direction(normalize_mean_abs(total).float())
        return self.estimate_gradient_passes(len(batch))

    def compute_power_iteration(self, fit: FitState, x: Tensor) -> Tensor:
        """Return the sum over `x` of J^T psi_q(J v), in float64, since the q-th power overflows float32."""
        mask, x = fit.domain.get_perturbation_mask(x), x.detach().requires_grad_()
        with sdpa_kernel(SDPBackend.MATH):  # the fused kernels have no second derivative
            (activation,) = fit.extract_features(x, [self.layer or fit.feature_layers[len(fit.feature_layers) // 4]])
        # J^T u is linear in u, so its derivative along v is J v.
        cotangent = torch.zeros_like(activation, requires_grad=True)
        (vjp,) = torch.autograd.grad(activation, x, cotangent, create_graph=True)
        (jvp,) = torch.autograd.grad(vjp, cotangent, fit.delta.detach() * mask, retain_graph=True)
        max_magnitude = jvp.abs().max().clamp_min(1e-30)
        (result,) = torch.autograd.grad(activation, x, jvp.sign() * (jvp.abs() / max_magnitude) ** (self.q - 1))
        return (result * mask).sum(0, keepdim=True).double() * max_magnitude.double() ** (self.q - 1)
