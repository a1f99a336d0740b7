from dataclasses import replace

import pytest
from scipy.stats import binomtest
from support.records import make_predictions, make_record

from feint.evaluation.comparisons import PairedComparison, compute_worst_case
from feint.evaluation.proportion import Proportion


def test_paired_comparison_matches_the_binomial_test_and_worst_case_the_union():
    first, second = (
        make_predictions([0] * 9, [0] * 9, [1] * 7 + [0] * 2),
        make_predictions([0] * 9, [0] * 9, [1] + [0] * 6 + [1, 0]),
    )
    paired = PairedComparison.from_predictions(first, second)
    assert (paired.difference, paired.p_value) == pytest.approx((5 / 9, binomtest(1, 7).pvalue))
    assert paired.interval[0] < paired.difference < paired.interval[1]
    assert compute_worst_case([replace(make_record(0), predictions=each) for each in (first, second)]) == Proportion(
        8, 9
    )
