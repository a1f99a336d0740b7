"""The confidence interval of a proportion."""

import pytest
from scipy.stats import binomtest

from feint.evaluation.proportion import Proportion


@pytest.mark.parametrize(("success_count", "sample_count"), [(0, 10), (3, 10), (96, 96), (40, 500)])
def test_wilson_interval_matches_scipy(success_count, sample_count):
    assert Proportion(success_count, sample_count).interval == pytest.approx(
        tuple(binomtest(success_count, sample_count).proportion_ci(method="wilson"))
    )
