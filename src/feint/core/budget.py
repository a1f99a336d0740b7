"""Norm bounds on perturbations, in the units of the data."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from feint.core.tensor_ops import add_within_bound, normalize_l2, reshape_per_sample
from feint.errors import FeintError, make_unknown_name_error

Bounds = tuple[float, float] | None

CHUNK_ELEMENT_COUNT = 2**17  # elementwise float64 operations are several times faster on chunks that fit a CPU cache


def clip_to_bounds(x: Tensor, clean: Tensor, bounds: Bounds) -> Tensor:
    """Clip `x` to `bounds`, extended to include any value of `clean` that rounding has left just outside them."""
    return x if bounds is None else x.clamp(clean.clamp_max(bounds[0]), clean.clamp_min(bounds[1]))


@dataclass(frozen=True)
class Budget(ABC):
    """An upper bound on the norm of each sample's perturbation.

    Args:
        eps: The bound, in the units of the data: a non-negative number, or a string such as "8/255".

    Raises:
        FeintError: `eps` is negative, not finite or not a number.
    """

    eps: float
    norm: ClassVar[str]
    """The name of the norm in options and stored files."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "eps", parse_eps(self.eps))

    def __str__(self) -> str:
        return f"{self.norm} {format_eps(self.eps)}"

    @abstractmethod
    def compute_norm(self, delta: Tensor) -> Tensor:
        """Return the (N,) norms of the (N, *shape) perturbations `delta`."""

    @abstractmethod
    def project_perturbation(self, delta: Tensor) -> Tensor:
        """Project each of the (N, *shape) perturbations `delta` onto the ball of radius `eps`."""

    @abstractmethod
    def compute_ascent_direction(self, gradient: Tensor) -> Tensor:
        """Return the steepest-ascent direction of norm 1 for each sample of the (N, *shape) `gradient`."""

    @abstractmethod
    def get_element_bound(self, element_count: int) -> float:
        """Return the magnitude of each element if the budget is divided equally among `element_count` elements."""

    def make_projection(self, clean: Tensor, mask: Tensor, bounds: Bounds) -> Callable[[Tensor], Tensor]:
        """Return a function that projects (N, *shape) inputs onto the feasible set around `clean`.

        Args:
            clean: The (N, *shape) clean inputs.
            mask: The boolean perturbation mask, of the same shape. Other elements are reset to `clean`.
            bounds: The minimum and maximum input value; None if inputs are unbounded.
        """
        low, high = (
            clip_to_bounds(add_within_bound(clean, sign * self.eps), clean, bounds).where(mask, clean)
            for sign in (-1, 1)
        )
        return lambda x: x.clamp(low, high)

    def add_perturbation(self, clean: Tensor, delta: Tensor, mask: Tensor, bounds: Bounds) -> Tensor:
        """Return `clean` plus the masked and projected `delta`. For one use, this is faster than `make_projection`.

        Args:
            clean: The (N, *shape) clean inputs.
            delta: One perturbation per sample, or one that broadcasts to all samples.
            mask: The boolean perturbation mask, of the shape of `clean`.
            bounds: The minimum and maximum input value; None if inputs are unbounded.
        """
        chunk_size = max(CHUNK_ELEMENT_COUNT // clean.shape[1:].numel(), 1) if clean.is_cpu else max(len(clean), 1)
        chunks = zip(
            clean.split(chunk_size), delta.expand_as(clean).split(chunk_size), mask.split(chunk_size), strict=True
        )
        return torch.cat(
            [
                clip_to_bounds(add_within_bound(x, self.project_perturbation(chunk_delta * chunk_mask)), x, bounds)
                for x, chunk_delta, chunk_mask in chunks
            ]
        )

    def check_perturbation(self, delta: Tensor, source: object) -> None:
        """Check that perturbations are within the budget, with a relative tolerance of 1e-5.

        Args:
            delta: The (N, *shape) perturbations.
            source: The name or path of their origin, for the error message.

        Raises:
            FeintError: A norm exceeds `eps` or is NaN.
        """
        norms = self.compute_norm(delta.double())
        if not bool((norms <= self.eps * (1 + 1e-5)).all()):
            raise FeintError(f"{source} exceeds its budget, {self}: the perturbation has norm {norms.max():.6g}.")


class Linf(Budget):
    """An L-infinity budget: no element changes by more than `eps`, a number or a string such as "8/255"."""

    norm = "linf"

    def compute_norm(self, delta: Tensor) -> Tensor:
        return delta.flatten(1).abs().amax(1)

    def project_perturbation(self, delta: Tensor) -> Tensor:
        limit = float(add_within_bound(torch.zeros(()), self.eps))
        return delta.clamp(-limit, limit)

    def compute_ascent_direction(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def get_element_bound(self, element_count: int) -> float:
        return self.eps


class L2(Budget):
    """An L2 budget: the Euclidean norm of each sample's perturbation is at most `eps`."""

    norm = "l2"

    def compute_norm(self, delta: Tensor) -> Tensor:
        return delta.flatten(1).double().norm(dim=1).to(delta.dtype)

    def project_perturbation(self, delta: Tensor) -> Tensor:
        return delta * reshape_per_sample(
            (self.eps * (1 - 1e-6) / self.compute_norm(delta).clamp_min(1e-12)).clamp_max(1), delta
        )

    def compute_ascent_direction(self, gradient: Tensor) -> Tensor:
        return normalize_l2(gradient)

    def get_element_bound(self, element_count: int) -> float:
        return self.eps / math.sqrt(element_count)

    def make_projection(self, clean: Tensor, mask: Tensor, bounds: Bounds) -> Callable[[Tensor], Tensor]:
        return lambda x: self.add_perturbation(clean, x - clean, mask, bounds)


def make_budget(norm: str, eps: float | str) -> Budget:
    """Return the budget with bound `eps` for the `norm` "linf" or "l2", in any letter case."""
    budget_types: dict[str, type[Linf] | type[L2]] = {"linf": Linf, "l2": L2}
    if norm.lower() not in budget_types:
        raise make_unknown_name_error("norm", norm, budget_types)
    return budget_types[norm.lower()](parse_eps(eps))


def parse_eps(value: float | str) -> float:
    """Parse a budget such as 0.01 or "8/255".

    Raises:
        FeintError: `value` is negative, not finite or not a number.
    """
    numerator, slash, denominator = str(value).partition("/")
    try:
        eps = float(numerator) / float(denominator) if slash else float(value)
    except (ValueError, ZeroDivisionError):
        eps = math.nan
    if not 0 <= eps < 1e30:
        raise FeintError(
            f"Expected the budget 'eps' to be a number of at least 0, such as 0.01 or 8/255, got '{value}'."
        )
    return eps


def format_eps(eps: float) -> str:
    """Format `eps` as "k/255" if it equals that and has no short decimal form, and otherwise as a decimal."""
    levels = eps * 255
    if round(eps, 6) != eps and math.isclose(levels, round(levels)):
        return f"{round(levels)}/255"
    return f"{eps:.10g}"
