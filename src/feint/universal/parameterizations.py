"""Parameterizations of a perturbation: one tensor, or a generator that reads noise or the input."""

import math
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from feint import limits
from feint.config import Config
from feint.core.budget import Budget, Linf
from feint.core.domain import Domain
from feint.core.tensor_ops import reshape_per_sample
from feint.runtime.rng import PerSampleRNG
from feint.universal.generators import DenseGenerator, ResNetGenerator, Upsampler, initialize_normal_weights
from feint.universal.priors import blur_nchw


class Parameterization(nn.Module):
    """A module that maps inputs to perturbations within the budget.

    `forward(x, rng)` returns shape (N, *domain.shape), or (1, *domain.shape) if all inputs get one perturbation.

    Attributes:
        element_bound: The magnitude of each element of a uniform perturbation that uses all of the budget.
        nchw_size: The (channels, height, width) of one input in the domain's NCHW view.
        block_shape: The size of the leading block of an input outside which the perturbation is 0.
    """

    def __init__(self, config: "ParameterizationConfig", domain: Domain, budget: Budget) -> None:
        super().__init__()
        self.config, self.domain, self.budget = config, domain, budget
        self.block_shape = config.block_shape or domain.find_universal_shape(())
        self.element_bound = budget.get_element_bound(math.prod(self.block_shape))
        self.nchw_size = tuple(domain.to_nchw(torch.empty(1, *domain.shape)).shape[1:])

    def project_parameters(self) -> None:
        """Project into the budget after an optimizer step, if the parameters are the perturbation itself."""

    def crop_to_block(self, delta: Tensor) -> Tensor:
        """Return the (N, *block_shape) view of the (N, *domain.shape) `delta`."""
        return delta[(slice(None), *map(slice, self.block_shape))]

    def pad_block(self, block: Tensor) -> Tensor:
        """Zero-pad an (N, *block_shape) tensor to (N, *domain.shape)."""
        if self.block_shape == self.domain.shape:
            return block
        sizes = zip(reversed(self.domain.shape), reversed(self.block_shape), strict=True)
        return F.pad(block, [width for size, block_size in sizes for width in (0, size - block_size)])

    def mask_delta(self, delta: Tensor) -> Tensor:
        """Set `delta` to 0 outside the block, so that auxiliary channels and padding take none of the budget."""
        return self.pad_block(self.crop_to_block(delta))


class DirectParameterization(Parameterization):
    """One perturbation tensor, which is projected into the budget after every step."""

    def __init__(self, config: "ParameterizationConfig", domain: Domain, budget: Budget) -> None:
        super().__init__(config, domain, budget)
        self.delta = nn.Parameter(torch.zeros(1, *domain.shape))

    def forward(self, x: Tensor, rng: PerSampleRNG) -> Tensor:
        return self.delta

    def project_parameters(self) -> None:
        self.delta.data = self.budget.project_perturbation(self.mask_delta(self.delta.data))


class ForwardClippedParameterization(DirectParameterization):
    """FFF and GD-UAP: only the forward pass projects, so an element beyond an L-infinity bound gets no gradient."""

    def forward(self, x: Tensor, rng: PerSampleRNG) -> Tensor:
        return self.budget.project_perturbation(self.mask_delta(self.delta))

    def project_parameters(self) -> None:
        """Leave the parameter unprojected."""


class ScaledParameterization(Parameterization):
    """GAP: the generator reads one fixed pattern, or the input, and its output is scaled down into the budget."""

    pattern: Tensor

    def __init__(self, config: "ParameterizationConfig", domain: Domain, budget: Budget) -> None:
        super().__init__(config, domain, budget)
        self.generator = ResNetGenerator(self.nchw_size, domain.nchw_stride, config.width)
        self.register_buffer("pattern", torch.rand(1, *self.nchw_size))
        initialize_normal_weights(self.generator)

    def forward(self, x: Tensor, rng: PerSampleRNG) -> Tensor:
        nchw = self.generator(self.domain.to_nchw(x) if self.config.reads_input else self.pattern)
        if self.config.per_channel and isinstance(self.budget, Linf):  # an L2 budget does not separate by channel
            channel_maxima = nchw.detach().abs().amax((2, 3), keepdim=True)
            factors = (self.budget.eps / channel_maxima.clamp_min(1e-12)).clamp_max(1)
            return self.mask_delta(self.domain.from_nchw(nchw * factors))
        raw = self.mask_delta(self.domain.from_nchw(nchw))
        factor = (self.budget.eps / self.budget.compute_norm(raw.detach()).clamp_min(1e-12)).clamp_max(1)
        return raw * reshape_per_sample(factor, raw)


class ClampedParameterization(Parameterization):
    """CD-TAP and TTP: the generator outputs an adversarial input, which is projected into the budget."""

    budget_multiplier = 1.0
    """The multiple of the budget that applies in training mode."""

    def __init__(self, config: "ParameterizationConfig", domain: Domain, budget: Budget) -> None:
        super().__init__(config, domain, budget)
        self.generator = ResNetGenerator(self.nchw_size, domain.nchw_stride, config.width)

    def forward(self, x: Tensor, rng: PerSampleRNG) -> Tensor:
        nchw = self.generator(self.domain.to_nchw(x))
        output = self.domain.from_nchw(blur_nchw(nchw, self.domain) if self.config.smooth else nchw)
        multiplier = self.budget_multiplier if self.training else 1
        if self.domain.bounds is None:  # there is no input range to map to, so the output is the perturbation
            delta = 2 * multiplier * self.element_bound * output
        else:
            low, high = self.domain.bounds
            delta = low + (high - low) * (output + 1) / 2 - x
        return multiplier * self.budget.project_perturbation(self.mask_delta(delta) / multiplier)


class SampledParameterization(Parameterization):
    """NAG and AAA: every input gets the perturbation of its own random latent vector."""

    def __init__(self, config: "ParameterizationConfig", domain: Domain, budget: Budget) -> None:
        super().__init__(config, domain, budget)
        self.generator = Upsampler(self.nchw_size, domain.nchw_stride, config.width, config.latent)

    def forward(self, x: Tensor, rng: PerSampleRNG) -> Tensor:
        nchw = self.generator(rng.sample_uniform(-1, 1, self.config.latent))
        return self.element_bound * self.mask_delta(self.domain.from_nchw(nchw))


class GrownParameterization(Parameterization):
    """GM-UAP: a sampled perturbation times a scale that grows during fitting."""

    scale: Tensor

    def __init__(self, config: "ParameterizationConfig", domain: Domain, budget: Budget) -> None:
        super().__init__(config, domain, budget)
        self.generator = DenseGenerator(self.nchw_size, config.width, config.latent)
        self.register_buffer("scale", torch.tensor(0.25))

    def forward(self, x: Tensor, rng: PerSampleRNG) -> Tensor:
        raw = self.domain.from_nchw(self.generator(rng.sample_normal(self.config.latent)))
        return self.budget.project_perturbation(self.scale * self.element_bound * self.mask_delta(raw))


class ParameterizationConfig(Config):
    """The parameterization that a method trains, as returned by its `form` hook. It is stored in perturbation files."""

    kind: Literal["direct", "clipped", "fixed", "scaled", "clamped", "sampled", "grown"] = "direct"
    """The architecture.

    - "direct": one tensor, projected after every step.
    - "clipped": one tensor, projected only in the forward pass.
    - "fixed": a ResNet generator on a fixed noise pattern, scaled into the budget.
    - "scaled": the same generator on the input.
    - "clamped": a ResNet generator on the input, projected into the budget.
    - "sampled": an upsampling generator on a random latent vector.
    - "grown": a dense generator on a random latent vector, times a scale that the method increases.
    """
    width: float = Field(default=1.0, gt=0, le=limits.MAX_WIDTH)
    """The multiplier of a generator's channel counts."""
    latent: int = Field(default=100, ge=1, le=10_000)
    """For "sampled" and "grown": the dimension of the latent vector."""
    smooth: bool = False
    """For "clamped": apply a Gaussian blur to the generator's output."""
    per_channel: bool = False
    """For "fixed" and "scaled": one scale factor for each channel, instead of one for all."""
    block_shape: tuple[PositiveInt, ...] | None = None
    """The leading block of an input that is perturbed. `fit` sets it to exclude the padding of its data."""

    def to_metadata(self) -> dict[str, Any]:
        """Serialize the fields. The last two are omitted when unused, so that Feint 0.3 can read the file."""
        return self.model_dump(exclude={name for name in ("per_channel", "block_shape") if not getattr(self, name)})

    @property
    def reads_input(self) -> bool:
        """Whether the perturbation depends on the input. Reports rank such generators separately."""
        return self.kind in ("scaled", "clamped")

    def build(self, domain: Domain, budget: Budget) -> Parameterization:
        """Return a new parameterization, initialized from the global RNG."""
        classes: dict[str, type[Parameterization]] = {
            "direct": DirectParameterization,
            "clipped": ForwardClippedParameterization,
            "fixed": ScaledParameterization,
            "scaled": ScaledParameterization,
            "clamped": ClampedParameterization,
            "sampled": SampledParameterization,
            "grown": GrownParameterization,
        }
        return classes[self.kind](self, domain, budget)
