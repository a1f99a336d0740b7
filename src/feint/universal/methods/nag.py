"""Mopuri, Ojha, Garg and Babu, "NAG: network for adversary generation", CVPR 2018."""

import torch
from pydantic import Field
from torch import Tensor

from feint.core.tensor_ops import gather_class_scores
from feint.universal.method import GeneratorUniversalAttack
from feint.universal.parameterizations import ParameterizationConfig
from feint.universal.samplers import Batch
from feint.universal.state import FitState


class LatentGeneratorAttack(GeneratorUniversalAttack):
    """Trains a generator of perturbations from latent vectors, with a fooling loss and a diversity loss."""

    rate: float = Field(default=1e-3, gt=0)
    latent: int = Field(default=100, ge=1)
    """The dimension of the generator's latent vector."""
    diversity: float = Field(default=10.0, ge=0)
    """The weight of the diversity loss."""

    def form(self) -> ParameterizationConfig:
        return ParameterizationConfig(kind="sampled", width=self.width, latent=self.latent)

    def estimate_gradient_passes(self, batch_size: int) -> int:
        return 2 * batch_size

    def loss(self, fit: FitState, batch: Batch) -> Tensor:
        deltas = fit.compute_deltas(batch.x)
        perturbed, permuted = (fit.domain.apply_perturbation(batch.x, delta) for delta in (deltas, deltas.roll(1, 0)))
        logits, distance = self.compute_logits_and_distance(fit, perturbed, permuted)
        confidence = gather_class_scores(logits.softmax(1), fit.get_clean_logits(batch).argmax(1)).mean()
        return -(1 - confidence).clamp_min(1e-8).log() - self.diversity * distance

    def compute_logits_and_distance(self, fit: FitState, perturbed: Tensor, permuted: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (N, classes) logits of `perturbed`, and the scalar distance that the diversity loss maximizes.

        Args:
            fit: The state of the fit.
            perturbed: The inputs, each with its own perturbation.
            permuted: The same inputs, each with the perturbation of another.
        """
        raise NotImplementedError


class NAG(LatentGeneratorAttack):
    """Measures diversity as the mean squared distance between the activations of one layer."""

    layer: str | None = None
    """The layer of the diversity loss; None for the feature layer at three quarters of the depth."""

    def compute_logits_and_distance(self, fit: FitState, perturbed: Tensor, permuted: Tensor) -> tuple[Tensor, Tensor]:
        layers = [self.layer or fit.feature_layers[max(3 * len(fit.feature_layers) // 4, 1) - 1]]
        activation, logits = fit.extract_features(perturbed, layers, with_logits=True)
        return logits, (activation - fit.extract_features(permuted, layers)[0]).square().mean(dtype=torch.float32)
