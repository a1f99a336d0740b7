"""Liu et al., "Universal adversarial perturbation via prior driven uncertainty approximation", ICCV 2019."""

import torch
from pydantic import Field
from torch import Tensor

from feint.core.tensor_ops import normalize_mean_abs
from feint.runtime.rng import make_generator
from feint.universal import priors
from feint.universal.methods.gd_uap import GDUAP
from feint.universal.samplers import Batch
from feint.universal.state import FitState

MASK_COUNT = 10
PYRAMID_LEVEL_COUNT = 4


class PDUA(GDUAP):
    """Maximizes activations under dropout, with a texture prior and a low-frequency boost of the gradient."""

    keep: float = Field(default=0.1, gt=0, le=1)
    """The probability that dropout retains an activation."""
    texture: float = Field(default=1e-3, ge=0)
    """The weight of the style loss toward the ring texture."""
    pyramid: bool = True
    """Normalize each level of the gradient's Laplacian pyramid, which boosts low frequencies."""

    def initialize_delta(self, fit: FitState) -> None:
        fit.delta.data = fit.element_bound * priors.make_ring_texture(fit.domain).to(fit.delta)

    def make_optimizer(self, fit: FitState) -> torch.optim.Optimizer:
        return torch.optim.SGD(fit.parameterization.parameters(), self.rate * fit.element_bound, momentum=0.85)

    def loss(self, fit: FitState, batch: Batch) -> Tensor:
        activations, layers = self.extract_activations(fit, batch), self.layers or fit.feature_layers
        generator = make_generator(self.seed, "masks", fit.step, device=fit.model.device)
        uncertainty = torch.stack([self.compute_dropout_log_norm(activation, generator) for activation in activations])
        style_index = min(2, len(layers) - 1)
        with torch.no_grad():
            textured = fit.domain.apply_perturbation(
                batch.x[:1], fit.element_bound * priors.make_ring_texture(fit.domain).to(fit.delta)
            )
            reference = compute_gram_matrix(fit.extract_features(textured, [layers[style_index]])[0])
        style_loss = (
            compute_gram_matrix(activations[style_index]) - reference
        ).square().sum() / reference.square().sum().clamp_min(1e-20)
        return -4 * uncertainty.sum() + self.texture * style_loss

    def compute_dropout_log_norm(self, activation: Tensor, generator: torch.Generator) -> Tensor:
        """Return the mean of log |z * a| over dropout masks z: shifted windows of one sample, common to the batch."""
        energy = activation.square().sum(0, dtype=torch.float32).flatten()
        keep_mask = (
            torch.rand(len(energy) + MASK_COUNT, generator=generator, device=energy.device) < self.keep
        ).float()
        norms = torch.stack([keep_mask[shift : shift + len(energy)] @ energy for shift in range(MASK_COUNT)])
        return norms.clamp_min(1e-20).log().mean() / 2

    def backward(self, fit: FitState, loss: Tensor) -> None:
        (gradient,) = torch.autograd.grad(loss, fit.delta)
        nchw = fit.domain.to_nchw(gradient.nan_to_num(0, 0, 0))
        bands = []
        for level in range(PYRAMID_LEVEL_COUNT - 1 if self.pyramid else 0):
            blurred = nchw
            for _ in range(2**level):
                blurred = priors.blur_nchw(blurred, fit.domain)
            bands.append(normalize_mean_abs(nchw - blurred))
            nchw = blurred
        fit.delta.grad = normalize_mean_abs(fit.domain.from_nchw(sum(bands, normalize_mean_abs(nchw))))


def compute_gram_matrix(activation: Tensor) -> Tensor:
    """Return the (channels, channels) Gram matrix of an (N, positions, channels) activation, averaged over rows."""
    rows = activation.flatten(0, 1)
    return (rows.T @ rows).float() / len(rows)
