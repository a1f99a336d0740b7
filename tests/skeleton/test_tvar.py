"""Time-varying autoregression against R's tvReg, NumPy and closed forms."""

import numpy as np
import pytest
import torch
from support import get_shared_path

from feint.skeleton import tvar


def fit_row(series: np.ndarray, order: int, bandwidth: float, row: int) -> np.ndarray:
    """Solve one row's local linear weighted least squares problem with NumPy."""
    values = series[order:]
    lags = np.stack([series[order - lag : -lag] for lag in range(1, order + 1)], 1)
    offsets = ((np.arange(len(values)) - row) / len(values))[:, None]
    root_weights = np.clip(1 - (offsets / bandwidth) ** 2, 0, None) ** 1.5
    design = root_weights * np.hstack([lags, lags * offsets / bandwidth])
    return np.linalg.lstsq(design, root_weights[:, 0] * values)[0][:order]


@pytest.mark.parametrize("order", [1, 2])
def test_fit_matches_tvreg(order):
    golden = np.load(get_shared_path("golden") / "tvar.npz")
    series, bandwidth = torch.tensor(golden["series"]), torch.tensor(golden[f"bandwidth{order}"])
    np.testing.assert_allclose(tvar.fit(series, order, bandwidth), golden[f"coefficients{order}"], atol=1e-8)
    assert (
        tvar.compute_leave_one_out_error(series, order).mean()
        <= 1.02 * tvar.compute_leave_one_out_error(series, order, bandwidth).mean()
    )


def test_fit_recovers_a_sinusoid_and_returns_zero_for_constant_series():
    series = torch.stack([torch.sin(0.3 * torch.arange(60.0).double() + 1), torch.zeros(60), torch.ones(60)])
    actual = tvar.fit(series, 2)
    torch.testing.assert_close(actual[0], torch.tensor([2 * np.cos(0.3), -1]).expand(58, 2), atol=1e-6, rtol=0)
    assert not actual[1:].any()


def test_leave_one_out_error_equals_refitting():
    series, bandwidth = np.random.default_rng(0).normal(size=30).cumsum(), 0.4
    lags, values, times, errors = np.stack([series[1:-1], series[:-2]], 1), series[2:], np.arange(28) / 28, []
    for row in range(28):
        offsets = (times - times[row])[:, None]
        roots = np.clip(1 - (offsets / bandwidth) ** 2, 0, None) ** 1.5 * (offsets != 0)
        fitted = np.linalg.lstsq(roots * np.hstack([lags, lags * offsets]), roots[:, 0] * values)[0]
        errors.append((values[row] - lags[row] @ fitted[:2]) ** 2)
    actual = tvar.compute_leave_one_out_error(
        torch.tensor(series)[None], 2, torch.tensor([bandwidth], dtype=torch.float64)
    )
    assert actual.item() == pytest.approx(np.mean(errors))


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("bandwidth", [1e-4, 0.013, 0.6, 20.0])
def test_fit_is_weighted_least_squares_at_the_frame_limit(order: int, bandwidth: float) -> None:
    series = np.random.default_rng(0).normal(size=100_000).cumsum()
    series[50_000:] *= 1e-8  # the rounding error of the first half must not reach the second
    actual = tvar.fit(torch.tensor(series)[None], order, torch.tensor([bandwidth], dtype=torch.float64))[0]
    for row in (0, 7, 31_234, 77_777, len(actual) - 1):
        np.testing.assert_allclose(actual[row], fit_row(series, order, bandwidth, row), atol=1e-7)


@pytest.mark.parametrize("order", [1, 2])
def test_fit_is_the_same_with_dense_and_cumulative_sums(order: int, monkeypatch: pytest.MonkeyPatch) -> None:
    times = torch.arange(101.0)
    noise = torch.randn(4, 101, generator=torch.Generator().manual_seed(0))
    series = torch.sin(0.1 * times + 0.003 * times.square()) + noise * torch.logspace(-3, 0, 4)[:, None]
    expected = tvar.fit(series, order), tvar.compute_leave_one_out_error(series, order)
    monkeypatch.setattr(tvar, "MAX_DENSE_ROWS", 0)
    monkeypatch.setattr(tvar, "SYSTEMS_PER_CHUNK", 1200)  # two chunks of series
    torch.testing.assert_close((tvar.fit(series, order), tvar.compute_leave_one_out_error(series, order)), expected)


def test_fit_returns_zero_for_the_padding_of_a_long_series() -> None:
    series = torch.sin(0.3 * torch.arange(1002.0).double() + 1) * (torch.arange(1002) < 500)
    coefficients = tvar.fit(series[None], 2, torch.tensor([0.02]))[0]
    torch.testing.assert_close(coefficients[:470], torch.tensor([2 * np.cos(0.3), -1]).expand(470, 2))
    assert coefficients.isfinite().all()
    assert not coefficients[530:].any()
