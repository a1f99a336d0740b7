"""A rate together with its denominator and confidence interval."""

import math
from dataclasses import dataclass
from typing import Self

from torch import Tensor

Z_95 = 1.959963984540054


@dataclass(frozen=True)
class Proportion:
    """A binomial proportion. It prints as a percentage with its interval and sample count.

    Attributes:
        success_count: The numerator.
        sample_count: The denominator.
    """

    success_count: int
    sample_count: int

    @classmethod
    def from_mask(cls, is_success: Tensor, is_counted: Tensor | None = None) -> Self:
        """Count the true entries of `is_success`, among those that `is_counted` selects (by default all)."""
        outcomes = is_success if is_counted is None else is_success[is_counted]
        return cls(int(outcomes.sum()), len(outcomes))

    @property
    def value(self) -> float | None:
        """The fraction of successes, or None if there are no samples."""
        return self.success_count / self.sample_count if self.sample_count else None

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% score interval."""
        successes, n = self.success_count, self.sample_count
        if not n:
            return 0.0, 1.0
        center = successes + Z_95**2 / 2
        half_width = Z_95 * math.sqrt(successes * (n - successes) / n + Z_95**2 / 4)
        return max((center - half_width) / (n + Z_95**2), 0.0), min((center + half_width) / (n + Z_95**2), 1.0)

    def __str__(self) -> str:
        if self.value is None:
            return "undefined"
        low, high = self.interval
        return f"{self.value:.1%} ({low * 100:.0f} to {high * 100:.0f}, n={self.sample_count})"
