"""A fitted perturbation or generator, which can be applied to new inputs and saved."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from feint.core.budget import Budget, make_budget
from feint.core.domain import Domain
from feint.errors import FeintError
from feint.runtime.device import disable_tf32, get_module_device
from feint.runtime.rng import PerSampleRNG, fork_seeded_rng, hash_samples
from feint.storage.artifact import Artifact
from feint.storage.discovery import PathLike
from feint.storage.tensors import add_prefix, select_prefix
from feint.universal.parameterizations import Parameterization, ParameterizationConfig

CHUNK_SIZE = 16


@dataclass(frozen=True)
class Perturbation:
    """The result of a universal method. Call it on a batch of inputs to get their adversarial examples."""

    parameterization: Parameterization
    """The module that maps inputs to perturbations."""
    metadata: Mapping[str, Any]
    """The provenance: `method`, `options`, `gradient_passes`, `notes`, and any `target` or `classes`."""
    fitted_to: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))
    """The hashes of the real inputs that the fit read. Evaluation excludes those inputs."""

    @classmethod
    def from_delta(
        cls, delta: Tensor, domain: Domain, budget: Budget, metadata: Mapping[str, Any], fitted_to: Tensor | None = None
    ) -> Self:
        """Wrap a constant perturbation `delta` of shape `domain.shape`."""
        parameterization = ParameterizationConfig().build(domain, budget)
        parameterization.load_state_dict({"delta": delta[None]})
        return cls(parameterization, metadata) if fitted_to is None else cls(parameterization, metadata, fitted_to)

    @property
    def budget(self) -> Budget:
        """The norm bound that every perturbation satisfies."""
        return self.parameterization.budget

    @property
    def domain(self) -> Domain:
        """The domain of the inputs."""
        return self.parameterization.domain

    @property
    def delta(self) -> Tensor:
        """The perturbation, shaped like one input. For a generator, that of the mean input."""
        return self.compute_deltas(self.domain.get_input_statistics()[0])[0]

    @torch.no_grad()
    @disable_tf32()
    def compute_deltas(self, x: Tensor) -> Tensor:
        """Return the perturbations of `x`, before masking and clipping to the domain's bounds.

        Args:
            x: Inputs of shape (N, *domain.shape). A generator's latent vector is seeded by each input's contents.

        Returns:
            Shape (N, *domain.shape) for a generator, and (1, *domain.shape) for a constant perturbation.
        """
        device, deltas = get_module_device(self.parameterization), []
        if self.parameterization.config.kind == "direct":
            return self.parameterization.get_parameter("delta").detach().to(x.device)
        for chunk in x.split(CHUNK_SIZE):
            deltas.append(self.parameterization.eval()(chunk.to(device), PerSampleRNG(0, hash_samples(chunk), device)))
        return self.budget.project_perturbation(torch.cat(deltas).to(x.device))

    def __call__(self, x: Tensor) -> Tensor:
        """Return the adversarial examples of `x`, a float32 batch of shape (N, *domain.shape).

        Raises:
            FeintError: If `x` has another shape or type, or values that are invalid in the domain.
        """
        self.domain.check_inputs(x)
        if x.shape[1:] != self.domain.shape:
            raise FeintError(
                f"Expected inputs of the perturbation's shape {self.domain.shape}, got {tuple(x.shape[1:])}."
            )
        return self.budget.add_perturbation(
            x, self.compute_deltas(x), self.domain.get_perturbation_mask(x), self.domain.bounds
        )

    def to_artifact(self) -> Artifact:
        """Return the tensors and metadata of the perturbation file."""
        tensors = {"delta": self.delta, "fitted_to": self.fitted_to}
        if self.parameterization.config.kind != "direct":
            tensors |= add_prefix("shape.", self.parameterization.state_dict())
        constraints = {"norm": self.budget.norm, "eps": self.budget.eps, "domain": self.domain.model_dump(mode="json")}
        return Artifact(
            "perturbation",
            tensors,
            {**self.metadata, **constraints, "form": self.parameterization.config.to_metadata()},
        )

    def save(self, path: PathLike) -> None:
        """Write a safetensors file that `feint.load_perturbation` and `feint evaluate` read."""
        self.to_artifact().save(path)

    @classmethod
    def from_artifact(cls, artifact: Artifact, domain: Domain, source: object) -> Self:
        """Invert `to_artifact`, checking the stored budget. `source` names the file in error messages."""
        metadata, tensors = dict(artifact.metadata), artifact.tensors
        budget = make_budget(metadata.pop("norm"), metadata.pop("eps"))
        budget.check_perturbation(tensors["delta"][None], source)
        with fork_seeded_rng("restore"):
            parameterization = ParameterizationConfig(**metadata.pop("form")).build(domain, budget)
        parameterization.load_state_dict(select_prefix("shape.", tensors) or {"delta": tensors["delta"][None]})
        return cls(parameterization.eval(), metadata, tensors["fitted_to"])
