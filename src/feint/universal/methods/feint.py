"""Feint's own universal method: a shift-invariant perturbation, constrained by the priors of the domain."""

import math

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from feint.models.hooks import attach_forward_hooks
from feint.universal.losses import target_cross_entropy
from feint.universal.method import ByAdam, TargetedMixin
from feint.universal.samplers import Batch
from feint.universal.state import FitState

MIDDLE_LAYER_DEPTH = 0.75  # as a fraction of the feature layers


class Feint(ByAdam, TargetedMixin):
    """Minimizes the cosine similarity of clean and perturbed logits, with a cosine learning rate schedule.

    The domain constrains the gradient: to a tiled texture on images, and by a temporal band-pass and joint-mean
    filter on skeleton clips. `dropout`, `strength`, `middle` and `energy` apply if `Domain.has_spatial_grid`.
    """

    passes: int = Field(default=8000, ge=1)
    batch_size: int = Field(default=4, ge=1)
    rate: float = Field(default=0.25, gt=0)
    patience: int = Field(default=10, ge=1)
    shift: bool = True
    """Roll the perturbation by a random offset at each step, in space or in time, to make it shift-invariant."""
    tiles: int = Field(default=4, ge=1)
    """Images only: the number of copies of one texture along each side. Their gradients are averaged."""
    dropout: float = Field(default=0.03, ge=0, lt=1)
    """Images only: the probability of dropping each output channel of the surrogate's convolutions."""
    strength: float = Field(default=0.7, gt=0, le=1)
    """Images only: the scale of the perturbation during fitting. The remainder is a margin for transfer."""
    jitter: bool = True
    """Images only: flip and translate the inputs at random."""
    middle: float = Field(default=2.0, ge=0)
    """Images only: the weight of the cosine similarity of a middle layer's clean and perturbed features."""
    energy: float = Field(default=0.3, ge=0)
    """Images only: the weight of the term that maximizes the norm of the last layer's features."""

    def make_optimizer(self, fit: FitState) -> torch.optim.Optimizer:
        optimizer = super().make_optimizer(fit)
        if fit.domain.has_spatial_grid:
            optimizer.param_groups[0]["betas"] = 0.5, 0.995
        return optimizer

    def initialize_delta(self, fit: FitState) -> None:
        noise = fit.make_rng(1).sample_uniform(-0.1, 0.1, *fit.domain.shape)  # zero is a stationary point
        fit.delta.data = fit.element_bound * self._filter_direction(fit, fit.parameterization.mask_delta(noise))

    def loss(self, fit: FitState, batch: Batch) -> Tensor:
        def drop_channels(_: nn.Module, __: tuple, output: Tensor) -> Tensor:
            return output * F.dropout(output.new_ones(*output.shape[:2], 1, 1), self.dropout)

        modules = fit.model.module.modules() if self.dropout and fit.domain.has_spatial_grid else ()
        layers = self._select_layers(fit)
        with attach_forward_hooks((module for module in modules if isinstance(module, nn.Conv2d)), drop_channels):
            logits, *features = _compute_pooled_outputs(fit, self._perturb_inputs(fit, batch.x), layers)
        if self.target:
            return target_cross_entropy(logits, self.target).mean()
        clean_outputs = fit.get_clean_outputs(batch)
        loss = F.cosine_similarity(clean_outputs[:, : logits.shape[1]], logits)
        if features:
            loss = loss + self.middle * F.cosine_similarity(clean_outputs[:, logits.shape[1] :], features[0])
            loss = loss - self.energy * features[1].norm(dim=1).clamp_min(1e-12).log()
        return loss.mean()

    def compute_clean_outputs(self, fit: FitState, x: Tensor) -> Tensor:
        return torch.cat(_compute_pooled_outputs(fit, x, self._select_layers(fit)[:1]), 1)

    def backward(self, fit: FitState, loss: Tensor) -> None:
        super().backward(fit, loss)
        assert fit.delta.grad is not None
        fit.delta.grad = self._filter_direction(fit, fit.delta.grad)
        decay = (1 + math.cos(math.pi * fit.gradient_pass_count / self.passes)) / 2
        fit.optimizer.param_groups[0]["lr"] = self.rate * fit.element_bound * decay

    def _select_layers(self, fit: FitState) -> list[str]:
        """Return the middle and the last feature layer, or none if the loss reads only the logits."""
        if not fit.domain.has_spatial_grid or self.target or not (layers := fit.detected_layers):
            return []
        return [layers[round(MIDDLE_LAYER_DEPTH * (len(layers) - 1))], layers[-1]]

    def _perturb_inputs(self, fit: FitState, x: Tensor) -> Tensor:
        domain, delta = fit.domain, fit.delta
        if self.shift and domain.shift_axes:
            offset_count = len(x) if domain.has_spatial_grid else 1
            block = fit.parameterization.crop_to_block(delta)
            delta = fit.parameterization.pad_block(
                torch.cat([_roll_randomly(block, domain.shift_axes) for _ in range(offset_count)])
            )
        if domain.has_spatial_grid:
            delta = self.strength * delta
        return domain.apply_perturbation(domain.jitter_inputs(x) if self.jitter else x, delta)

    def _filter_direction(self, fit: FitState, direction: Tensor) -> Tensor:
        direction = fit.domain.tile_perturbation(direction, self.tiles)
        if self.target:
            return direction
        return fit.domain.filter_gradient(direction, fit.domain.get_perturbation_mask(direction)).contiguous()


def _compute_pooled_outputs(fit: FitState, x: Tensor, layers: list[str]) -> list[Tensor]:
    """Return the logits, then each layer's mean over positions."""
    if not layers:
        return [fit.logits(x)]
    *features, logits = fit.extract_features(x, layers, with_logits=True)
    return [logits, *(feature.mean(1, dtype=torch.float32) for feature in features)]


def _roll_randomly(delta: Tensor, axes: tuple[int, ...]) -> Tensor:
    return delta.roll([int(torch.randint(delta.shape[axis], ())) for axis in axes], axes)
