"""Paired comparisons of attacks on the same samples, which are far more sensitive than comparing intervals."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import torch
from scipy.special import bdtr

from feint.evaluation.metrics import Predictions
from feint.evaluation.proportion import Z_95, Proportion
from feint.evaluation.results import NO_SURROGATE, ResultRecord, group_records

SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class PairedComparison:
    """The discordant pairs of two attacks.

    Attributes:
        first_only_count: The samples on which only the first attack succeeds.
        second_only_count: Those on which only the second does.
        sample_count: The samples that both attacks count.
    """

    first_only_count: int
    second_only_count: int
    sample_count: int

    @classmethod
    def from_predictions(cls, first: Predictions, second: Predictions) -> Self:
        """Compare two attacks' predictions for one victim and the same samples."""
        is_counted = first.is_counted & second.is_counted
        first_mask, second_mask = first.is_successful[is_counted], second.is_successful[is_counted]
        return cls(int((first_mask & ~second_mask).sum()), int((second_mask & ~first_mask).sum()), len(first_mask))

    @property
    def difference(self) -> float | None:
        """The first success rate minus the second, or None if there are no samples."""
        return (self.first_only_count - self.second_only_count) / self.sample_count if self.sample_count else None

    @property
    def interval(self) -> tuple[float, float]:
        """Bonett and Price's 95% interval for the difference."""
        total = self.sample_count + 2
        first, second = (self.first_only_count + 1) / total, (self.second_only_count + 1) / total
        half_width = Z_95 * math.sqrt((first + second - (first - second) ** 2) / total)
        return max(first - second - half_width, -1), min(first - second + half_width, 1)

    @property
    def p_value(self) -> float:
        """McNemar's exact test, two-sided."""
        counts = self.first_only_count, self.second_only_count
        return min(2 * float(bdtr(min(counts), sum(counts), 0.5)), 1.0)

    @property
    def is_first_stronger(self) -> bool:
        """Whether the first attack succeeds significantly more often."""
        return self.first_only_count > self.second_only_count and self.p_value < SIGNIFICANCE_LEVEL


def compare_attacks(records: list[ResultRecord]) -> Iterator[dict[str, Any]]:
    """Yield the rows of comparisons.csv.

    Each per-sample attack is compared with its noise control, and with every other attack that has the same
    surrogate, victim and budget.
    """
    attacks = [record for record in records if record.family == "attack" and record.surrogate != NO_SURROGATE]
    for (budget, surrogate, victim), group in group_records(
        attacks, lambda r: (r.budget, r.surrogate, r.victim)
    ).items():
        finished = [(record.attack, record.predictions) for record in group if record.predictions is not None]
        controls = [(("noise", predictions.control), (attack, predictions)) for attack, predictions in finished]
        for (baseline, baseline_predictions), (attack, predictions) in [*combinations(finished, 2), *controls]:
            comparison = PairedComparison.from_predictions(predictions, baseline_predictions)
            yield {
                "budget": budget,
                "surrogate": surrogate,
                "victim": victim,
                "relation": group[0].relation,
                "attack": attack,
                "against": baseline,
                "n": comparison.sample_count,
                "difference": comparison.difference,
                "low": comparison.interval[0],
                "high": comparison.interval[1],
                "p_value": comparison.p_value,
            }


def compute_worst_case(records: list[ResultRecord]) -> Proportion:
    """Return the fraction of one victim's samples on which at least one of these attacks succeeds."""
    finished = [record.predictions for record in records if record.predictions is not None]
    if not finished:
        return Proportion(0, 0)
    is_successful = torch.stack([predictions.is_successful for predictions in finished]).any(0)
    return Proportion.from_mask(is_successful, finished[0].is_counted)


def list_worst_cases(records: list[ResultRecord]) -> Iterator[tuple[str, str, Proportion, Proportion]]:
    """Yield each budget and victim, with its worst case over all per-sample attacks and over black-box ones."""
    attacks = [record for record in records if record.family == "attack"]
    if any(record.surrogate != NO_SURROGATE for record in attacks):
        for (budget, victim), group in group_records(attacks, lambda r: (r.budget, r.victim)).items():
            transfers = [record for record in group if record.relation == "black-box"]
            yield budget, victim, compute_worst_case(group), compute_worst_case(transfers)
