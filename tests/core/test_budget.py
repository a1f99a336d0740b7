"""Projection onto budgets, and parsing of `eps`."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import feint
from feint.core.budget import format_eps, make_budget, parse_eps


@given(st.sampled_from(["linf", "l2"]), st.floats(0, 2), st.sampled_from([1e-3, 1, 4, 3000]), st.integers(0, 99))
def test_projection_respects_the_budget_exactly_and_preserves_masked_elements(norm, eps, scale, seed):
    torch.manual_seed(seed)
    clean, mask, budget = scale * torch.randn(3, 50), torch.rand(3, 50) < 0.8, make_budget(norm, eps)
    delta = 5 * torch.randn(3, 50)
    for projected in (
        budget.make_projection(clean, mask, None)(clean + delta),
        budget.add_perturbation(clean, delta, mask, None),
    ):
        assert (budget.compute_norm(projected.double() - clean) <= eps).all()
        assert torch.equal(projected[~mask], clean[~mask])


@pytest.mark.parametrize("budget", [feint.Linf(0.1), feint.L2(0.1)])
def test_projection_reaches_the_bound_and_preserves_interior_points(budget):
    clean = torch.full((1, 9), 0.5)
    project = budget.make_projection(clean, torch.ones(1, 9, dtype=torch.bool), (0, 1))
    assert budget.compute_norm(project(clean + 1) - clean).item() == pytest.approx(0.1, rel=1e-4)
    assert torch.equal(project(clean + 0.01), clean + 0.01)


@given(st.integers(0, 254))
def test_format_eps_round_trips_fractions(levels):
    assert parse_eps(format_eps(parse_eps(f"{levels}/255"))) == pytest.approx(levels / 255)


@given(st.text(max_size=12))
def test_parse_eps_returns_a_budget_or_raises_feint_error(text):
    try:
        assert parse_eps(text) >= 0
    except feint.FeintError as error:
        assert "8/255" in str(error)


@pytest.mark.parametrize("text", ["-1", "nan", "inf", "1/0", "2**3", "__import__('os')", "0,01", ""])
def test_budget_rejects_invalid_eps(text):
    with pytest.raises(feint.FeintError):
        feint.Linf(text)
