"""Diao et al., "TASAR: transfer-based attack on skeletal action recognition", ICLR 2025."""

from functools import lru_cache

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from feint.attacks.components import Component, Momentum, chain, identity
from feint.attacks.fitted import FittedAttack
from feint.attacks.state import Recipe, Run
from feint.bayesian.posterior import Posterior, PosteriorConfig, fit_posterior
from feint.core.dataset import Split
from feint.core.tensor_ops import normalize_mean_abs
from feint.errors import FeintError
from feint.models.inference import Model
from feint.runtime.rng import make_generator

SWAG_SCALE = 1.5
FITTED_HEAD_SIGMA = 0.1


class TASAR(FittedAttack, PosteriorConfig):
    """Averages the loss over sampled Bayesian heads, and adds motion gradients from a TV-AR model of the clip."""

    draws: int = Field(default=20, ge=0, le=1000)
    """M in the paper: the number of weight samples per head and step. With 0, the first-stage heads are used."""
    sigma: float | None = Field(default=None, ge=0)
    """The standard deviation of extra weight noise. The default is 0.1 for fitted heads, and 0 for imported heads,
    whose stored moments already include that variance."""
    motion: tuple[NonNegativeFloat, NonNegativeFloat] = (0.1, 0.1)
    """The weights of the first- and second-order motion gradients; the unfiltered gradient has 1 minus their sum."""

    def fit_surrogate(self, model: Model, data: Split) -> Posterior:
        if sum(self.motion) > 1:
            raise FeintError(f"Expected TASAR's two 'motion' weights to sum to at most 1, got {self.motion}.")
        posterior = Posterior.from_imported_heads(model)
        if posterior is None:
            return fit_posterior(
                model, data, PosteriorConfig(**self.model_dump(include=set(PosteriorConfig.model_fields)))
            )
        if self.heads > len(posterior.mean):
            raise FeintError(
                f"Expected TASAR's 'heads' to be at most {len(posterior.mean)}, the number imported, got {self.heads}."
            )
        return posterior

    def recipe(self, run: Run) -> Recipe:
        posterior: Posterior = self._fit_result
        first_stage_weights = posterior.sampled[: self.heads].to(run.clean.device)
        return Recipe(
            readout=self._make_head_readout(run),
            filter=chain(self._make_motion_filter(run), Momentum(self.momentum, run.element_counts)),
            stop_readout=lambda stream_logits: posterior.head_config.apply_heads(
                first_stage_weights, stream_logits
            ).sum((0, 1)),
        )

    def _get_sigma(self) -> float:
        if self.sigma is not None:
            return self.sigma
        return 0.0 if self._fit_result.head_config.form == "release" else FITTED_HEAD_SIGMA

    def _make_head_readout(self, run: Run) -> Component:
        """Equation 9. All K x M heads take the same logits as input, so they need only one backbone pass."""
        posterior: Posterior = self._fit_result
        device = run.clean.device
        first_stage_weights, mean, swag_std = (
            weights[: self.heads].to(device) for weights in (posterior.sampled, posterior.mean, posterior.deviation)
        )
        std = ((SWAG_SCALE * swag_std).square() + self._get_sigma() ** 2).sqrt()

        @lru_cache(maxsize=1)
        def sample_weights(step: int) -> Tensor:
            if not self.draws:
                return first_stage_weights
            generator = make_generator(self.seed, "heads", step, device=device)
            return (
                torch.randn(self.draws, *mean.shape, generator=generator, device=device)
                .mul_(std)
                .add_(mean)
                .flatten(0, 1)
            )

        return lambda stream_logits: posterior.head_config.apply_heads(sample_weights(run.step), stream_logits).sum(1)

    def _make_motion_filter(self, run: Run) -> Component:
        """Equation 15, with each term normalized, since the second-order one is several times larger."""
        filters = run.domain.make_motion_filters(run.clean) if any(self.motion) else []
        if not filters:
            return identity

        def mix_gradients(gradient: Tensor) -> Tensor:
            total = (1 - sum(self.motion)) * normalize_mean_abs(gradient)
            for weight, motion_filter in zip(self.motion, filters, strict=True):
                total.add_(normalize_mean_abs(motion_filter(gradient) * run.mask), alpha=weight)
            return total

        return mix_gradients
