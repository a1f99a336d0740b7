"""Data-free perturbations that maximize a network's activations."""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from feint.universal import priors
from feint.universal.method import ByAdam
from feint.universal.parameterizations import ParameterizationConfig
from feint.universal.samplers import Batch, BatchSampler, make_augmented_sampler, make_data_sampler, make_prior_sampler
from feint.universal.state import FitState

# After a halving, validation waits until an element can have moved by this multiple of its bound.
RECOVERY_DISTANCE = 1.0


class ActivationAttack(ByAdam):
    """Starts from noise, and halves the perturbation when it saturates, if enough passes remain for it to recover."""

    layers: tuple[str, ...] = ()
    """The layers whose activations are maximized. If empty, all detected feature layers."""
    rate: float = Field(default=0.01, gt=0)

    halving_interval: ClassVar[int | None] = None
    """The number of steps between halvings; None to halve when the saturated fraction stops changing."""

    @property
    def is_data_free(self) -> bool:
        return True

    def source(self, fit: FitState) -> BatchSampler:
        return make_prior_sampler(priors.sample_mean_inputs, fit.domain, self.seed, fit.model.device)

    def form(self) -> ParameterizationConfig:
        return ParameterizationConfig(kind="clipped")

    def initialize_delta(self, fit: FitState) -> None:
        fit.delta.data = fit.element_bound * fit.make_rng(1).sample_uniform(-1, 1, *fit.domain.shape)

    def extract_activations(self, fit: FitState, batch: Batch) -> list[Tensor]:
        """Return the (N, positions, channels) output of each of `layers` for the perturbed `batch`."""
        return fit.extract_features(fit.perturbed(batch.x), self.layers or fit.feature_layers)

    def step(self, fit: FitState, batch: Batch) -> int:
        projected = fit.budget.project_perturbation(fit.parameterization.mask_delta(fit.delta.detach()))
        is_saturated = fit.parameterization.crop_to_block(projected).abs() >= 0.9999 * fit.element_bound
        saturation = float(is_saturated.float().mean())
        if self.halving_interval:
            should_halve = fit.step > 0 and fit.step % self.halving_interval == 0
        else:
            should_halve = saturation > 0.5 and abs(saturation - fit.method_state.get("saturated", 0)) < 1e-5
        if should_halve and self.passes - fit.gradient_pass_count >= 2 * RECOVERY_DISTANCE / self.rate * len(batch):
            fit.delta.data = projected / 2
            fit.method_state["halved_at"] = fit.step
        fit.method_state["saturated"] = saturation
        return super().step(fit, batch)

    def is_ready_for_validation(self, fit: FitState) -> bool:
        return fit.step - fit.method_state.get("halved_at", -torch.inf) >= RECOVERY_DISTANCE / self.rate

    def compute_score(self, fit: FitState, batch: Batch, clean_logits: Tensor, is_selection_data: bool) -> float:
        if is_selection_data or not self.is_data_free:
            return super().compute_score(fit, batch, clean_logits, is_selection_data)
        return -float(self.loss(fit, batch[: self.get_batch_size(fit)]))


class FFF(ActivationAttack):
    """Mopuri, Garg and Babu, "Fast Feature Fool", BMVC 2017."""

    passes: int = Field(default=10_000, ge=1)
    batch_size: int = Field(default=1, ge=1, le=1)

    halving_interval: ClassVar[int | None] = 300

    def loss(self, fit: FitState, batch: Batch) -> Tensor:
        means = [activation.abs().mean(dtype=torch.float32) for activation in self.extract_activations(fit, batch)]
        return -torch.stack(means).clamp_min(1e-20).log().sum()


class GDUAP(ActivationAttack):
    """Mopuri, Ganeshan and Babu, "Generalizable data-free objective for crafting universal adversarial
    perturbations", TPAMI 2018."""

    prior: Literal["none", "range", "data"] = "range"
    """The inputs: the mean input ("none"), noise with the input statistics ("range"), or augmented "data"."""
    batch_size: int = Field(default=25, ge=1)

    @property
    def is_data_free(self) -> bool:
        return self.prior != "data"

    def source(self, fit: FitState) -> BatchSampler:
        if self.prior == "data":
            return make_augmented_sampler(make_data_sampler(fit.data, self.seed), fit.domain, self.seed)
        prior = priors.sample_gaussian_inputs if self.prior == "range" else priors.sample_mean_inputs
        return make_prior_sampler(prior, fit.domain, self.seed, fit.model.device)

    def get_batch_size(self, fit: FitState) -> int:
        return 1 if self.prior == "none" else self.batch_size  # without a prior, all inputs are the same

    def loss(self, fit: FitState, batch: Batch) -> Tensor:
        energies = [
            activation.square().sum(dtype=torch.float32) / 2 for activation in self.extract_activations(fit, batch)
        ]
        return -torch.stack(energies).clamp_min(1e-20).log().sum()
