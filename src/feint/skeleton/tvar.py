"""Time-varying autoregression, and the motion gradient that TASAR derives from it (equations 10 to 15).

Each series is fitted independently by local linear least squares with a triweight kernel and no intercept.
The small normal equations of all series, times and bandwidths are solved together, elementwise.
Short series get their kernel-weighted sums from dense matrices, and long ones from cumulative sums, in linear time.
"""

import math
from collections.abc import Callable
from itertools import combinations_with_replacement

import torch
import torch.nn.functional as F
from torch import Tensor

from feint.skeleton.motion import map_unpadded_clips

BANDWIDTH_COUNT = 16
MAX_BANDWIDTH = 20.0
RANK_TOLERANCE = 1e-12
SYSTEMS_PER_CHUNK = 2**16
MIN_FRAME_COUNT = 8
MAX_DENSE_ROWS = 160  # about where the two methods take equal time on a CPU
WINDOW_RANK_TOLERANCE = 1e-11  # relative to a window's unweighted sum of squares, which bounds its rounding error
POLYNOMIAL_TERM_COUNT = 9  # the kernel has degree 6, and is multiplied by up to the square of the offset


def fit(series: Tensor, order: int, bandwidth: Tensor | None = None) -> Tensor:
    """Fit a time-varying autoregression to each series.

    Args:
        series: (S, T) values.
        order: The number of lags, 1 or 2.
        bandwidth: (S,) kernel half-widths, as fractions of T - `order`. None selects, for each series, the one with
            the lowest leave-one-out error.

    Returns:
        (S, T - order, order) float64 coefficients, lag 1 first. Undetermined coefficients are 0.
    """
    coefficients = _fit_regression(*_make_regressors(series, order), bandwidth)[0]
    if order == 2:
        coefficients = torch.stack([coefficients[0] + coefficients[1], -coefficients[1]])
    is_varying = series.diff().any(1, keepdim=True)  # the coefficients of a constant series are undetermined
    return (coefficients * is_varying).permute(1, 2, 0)


def compute_leave_one_out_error(series: Tensor, order: int, bandwidth: Tensor | None = None) -> Tensor:
    """Return the (S,) mean squared leave-one-out errors of `fit` with the same arguments."""
    return _fit_regression(*_make_regressors(series, order), bandwidth)[1]


def make_motion_filters(clean: Tensor, frame_counts: Tensor | None = None) -> list[Callable[[Tensor], Tensor]]:
    """Fit the clean clips, and return the functions from a gradient to its first- and second-order motion gradients.

    Args:
        clean: (N, channels, frames, joints, persons) clips. The functions take and return this shape. With fewer than
            `MIN_FRAME_COUNT` frames, both are the identity.
        frame_counts: The (N,) lengths of padded clips, to which the fit is restricted.
    """
    if frame_counts is None:
        coefficients = _fit_clips(clean)
    else:
        coefficients = map_unpadded_clips(lambda clips, _: _fit_clips(clips), clean, frame_counts)
    a, c, d = coefficients.chunk(3, 1)
    a1, c1 = _shift_frames(a, 1), _shift_frames(c, 1)
    c2 = _shift_frames(d, 2) + _shift_frames(c, 2) * c1
    return [
        lambda gradient: gradient + a1 * _shift_frames(gradient, 1),
        lambda gradient: gradient + c1 * _shift_frames(gradient, 1) + c2 * _shift_frames(gradient, 2),
    ]


def _fit_clips(clean: Tensor) -> Tensor:
    """Return the first-order model's coefficient A, then the second-order model's C and D, along the channel axis."""
    series = clean.movedim(2, -1).flatten(0, -2)
    frame_count = series.shape[1]
    a, c, d = torch.zeros(3, *series.shape, device=clean.device)
    if frame_count >= MIN_FRAME_COUNT and (is_nonzero := series.any(1)).any():
        a[is_nonzero, 1:] = fit(series[is_nonzero], 1)[..., 0].float()
        c[is_nonzero, 2:], d[is_nonzero, 2:] = fit(series[is_nonzero], 2).float().unbind(-1)
        c[:, 1] = a[:, 1]
    shape = (*clean.shape[:2], *clean.shape[3:], frame_count)
    return torch.cat([values.view(shape).movedim(-1, 2) for values in (a, c, d)], 1)


def _shift_frames(x: Tensor, offset: int) -> Tensor:
    """Return the value at frame t + `offset` for each frame t, and 0 past the end."""
    return F.pad(x, (0, 0, 0, 0, 0, offset))[:, :, offset:]


def _make_regressors(series: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """Return the (order, S, rows) regressors and the (S, rows) responses.

    Order 2 regresses on the last value and the last difference, which are far less collinear than the last two values.
    """
    series = series.double()
    last = series[:, order - 1 : -1]
    return torch.stack([last] if order == 1 else [last, last - series[:, :-2]]), series[:, order:]


def _fit_regression(lags: Tensor, values: Tensor, bandwidths: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return coefficients and leave-one-out errors, at each series' entry of `bandwidths` or, if None, its best one."""
    row_count = values.shape[1]
    if bandwidths is None:
        grid = torch.logspace(math.log10(5 / row_count), math.log10(MAX_BANDWIDTH), BANDWIDTH_COUNT)
        if row_count <= MAX_DENSE_ROWS:
            return _search_short_series(lags, values, grid.to(values))
        return _search_long_series(lags, values, grid.tolist())
    if row_count <= MAX_DENSE_ROWS:
        return _estimate_short_series(lags, values, bandwidths.to(values), is_paired=True)
    coefficients, errors = torch.empty_like(lags), values.new_empty(len(values))
    for index, bandwidth in enumerate(bandwidths.expand(len(values)).tolist()):
        chunk = slice(index, index + 1)
        coefficients[:, chunk], errors[chunk] = _search_long_series(lags[:, chunk], values[chunk], [bandwidth])
    return coefficients, errors


def _search_short_series(lags: Tensor, values: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
    """Return each series' coefficients and leave-one-out error at the best bandwidth in `grid`."""
    row_count = values.shape[1]
    chunk_size = max(SYSTEMS_PER_CHUNK // (BANDWIDTH_COUNT * row_count), 1)
    coefficients, errors = torch.empty_like(lags), values.new_empty(len(values))
    for start in range(0, len(values), chunk_size):
        chunk = slice(start, start + chunk_size)
        candidates, candidate_errors = _estimate_short_series(lags[:, chunk], values[chunk], grid, is_paired=False)
        errors[chunk], best = candidate_errors.min(1)
        coefficients[:, chunk] = candidates[:, torch.arange(len(best)), best]
    return coefficients, errors


def _estimate_short_series(lags: Tensor, values: Tensor, bandwidths: Tensor, is_paired: bool) -> tuple[Tensor, Tensor]:
    """Return coefficients and leave-one-out errors, at one bandwidth per series if `is_paired`, else at all of them."""
    order, row_count = len(lags), values.shape[1]
    times = torch.arange(row_count).to(values) / row_count
    offsets = times[:, None] - times  # [row, point of estimation]
    kernels = [(1 - (offsets / bandwidths[:, None, None]).square()).clamp_min(0) ** 3]
    kernels += [kernels[0] * offsets, kernels[0] * offsets.square()]
    if not is_paired:
        kernels = [kernel.transpose(0, 1).contiguous() for kernel in kernels]

    def compute_weighted_sums(product: Tensor, power: int) -> Tensor:
        return torch.einsum("sr,sre->se" if is_paired else "sr,rbe->sbe", product, kernels[power])

    def add_bandwidth_axis(value: Tensor) -> Tensor:
        return value if is_paired else value[:, None]

    # Unknowns: each lag's slope over time, then its coefficient.
    terms = [(lag, power) for power in (1, 0) for lag in range(order)]
    normal = [
        [compute_weighted_sums(lags[i] * lags[j], p + q) for j, q in terms[: row + 1]]
        for row, (i, p) in enumerate(terms)
    ]  # the lower triangle
    right_sides = [compute_weighted_sums(lags[lag] * values, power) for lag, power in terms]
    pivot_tolerances = [RANK_TOLERANCE * normal[row][row] for row in range(len(terms))]
    return _solve_normal_equations(
        normal, right_sides, pivot_tolerances, [add_bandwidth_axis(lag) for lag in lags], add_bandwidth_axis(values)
    )


def _search_long_series(lags: Tensor, values: Tensor, bandwidths: list[float]) -> tuple[Tensor, Tensor]:
    """Return each series' coefficients and leave-one-out error at the best of `bandwidths`, in linear memory."""
    row_count = values.shape[1]
    chunk_size = max(SYSTEMS_PER_CHUNK // (4 * row_count), 1)
    coefficients, errors = torch.empty_like(lags), values.new_full((len(values),), torch.inf)
    for index, bandwidth in enumerate(bandwidths):
        smoother = WindowSmoother(row_count, bandwidth * row_count, values.device)
        for start in range(0, len(values), chunk_size):
            chunk = slice(start, start + chunk_size)
            candidates, candidate_errors = _estimate_long_series(lags[:, chunk], values[chunk], smoother)
            is_better = (candidate_errors < errors[chunk]) | (index == 0)
            coefficients[:, chunk] = candidates.where(is_better[:, None], coefficients[:, chunk])
            errors[chunk] = candidate_errors.minimum(errors[chunk])
    return coefficients, errors


def _estimate_long_series(lags: Tensor, values: Tensor, smoother: "WindowSmoother") -> tuple[Tensor, Tensor]:
    order = len(lags)
    sums, unweighted_sums = {}, {}
    for i, j in combinations_with_replacement(range(order), 2):
        sums[i, j], unweighted_sums[i, j] = smoother.compute_sums(lags[i] * lags[j])
    value_sums = [smoother.compute_sums(lag * values)[0] for lag in lags]
    terms = [(lag, power) for power in (1, 0) for lag in range(order)]
    normal = [
        [sums[min(i, j), max(i, j)][p + q].clone() for j, q in terms[: row + 1]] for row, (i, p) in enumerate(terms)
    ]
    right_sides = [value_sums[lag][power] for lag, power in terms]
    pivot_tolerances = [WINDOW_RANK_TOLERANCE * unweighted_sums[lag, lag] for lag, _ in terms]
    return _solve_normal_equations(normal, right_sides, pivot_tolerances, list(lags), values)


class WindowSmoother:
    """Triweight-weighted sums over a sliding window, in time and memory that do not depend on its width.

    The rows form blocks as wide as the window, so a window is a suffix of one block plus a prefix of the next.
    Within it the kernel is a polynomial, so each sum is a combination of cumulative moments of those blocks. No row
    outside a window enters its sum: unlike with an FFT, low-amplitude intervals keep their relative accuracy, and
    padding gives exact zeros.

    Args:
        row_count: Length of the series.
        half_width: The offset, in rows, at which the kernel reaches 0.
        device: Device of the series.
    """

    def __init__(self, row_count: int, half_width: float, device: torch.device) -> None:
        radius = min(math.ceil(half_width), row_count) - 1
        self.block_size = size = min(2 * radius + 1, row_count)
        self.padding = -row_count % size
        # Positions are measured from a quarter of the window, in radii, which minimizes cancellation.
        origin, scale = radius / 2, radius + 1
        self.positions = (torch.arange(size, dtype=torch.float64, device=device) - origin) / scale

        rows = torch.arange(row_count, device=device)
        first_rows, last_rows = (rows - radius).clamp_min(0), (rows + radius).clamp_max(row_count - 1)
        has_suffix = rows >= radius
        has_prefix = ~has_suffix | (last_rows // size > first_rows // size)
        # A suffix is a prefix of the reversed series, in which offsets change sign.
        final_row = row_count + self.padding - 1
        ends = torch.stack([last_rows, final_row - first_rows])
        centers = ((torch.stack([rows, final_row - rows]) - ends // size * size).double() - origin) / scale
        self.end_indices = ends[:, None]
        self.is_used = torch.stack([has_prefix, has_suffix])[:, None]

        def multiply_by_offset(polynomial: Tensor) -> Tensor:
            return polynomial.roll(1, 0) - centers * polynomial

        kernel = centers.new_zeros(POLYNOMIAL_TERM_COUNT, *centers.shape)
        kernel[0] = self.is_used[:, 0]
        for _ in range(3):
            kernel = kernel - (scale / half_width) ** 2 * multiply_by_offset(multiply_by_offset(kernel))
        linear = multiply_by_offset(kernel)
        self.weights = torch.stack([kernel, linear, multiply_by_offset(linear)], 1)  # [degree, power, direction, row]
        self.weights[:, 1, 1].neg_()

    def compute_sums(self, products: Tensor) -> tuple[Tensor, Tensor]:
        """Sum (S, rows) `products` over the window of each row.

        Returns:
            The (3, S, rows) sums weighted by the kernel times the offset, in radii, to the powers 0, 1 and 2; and the
            (S, rows) unweighted sums.
        """
        padded = F.pad(products, (0, self.padding))
        blocks = torch.stack([padded, padded.flip(1)]).unflatten(2, (-1, self.block_size))
        end_indices = self.end_indices.expand(2, *products.shape)
        sums = products.new_zeros(3, 2, *products.shape)
        for degree, weights in enumerate(self.weights):
            moments = blocks.cumsum(3).flatten(2).gather(2, end_indices)
            if degree == 0:
                unweighted_sums = (moments * self.is_used).sum(0)
            sums.addcmul_(moments, weights[:, :, None])
            blocks *= self.positions
        return sums[:, 0] + sums[:, 1], unweighted_sums


def _solve_normal_equations(
    normal: list[list[Tensor]],
    right_sides: list[Tensor],
    pivot_tolerances: list[Tensor],
    lags: list[Tensor],
    values: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return coefficients and leave-one-out errors. The unknowns are each lag's slope, then each lag's coefficient.

    Args:
        normal: Lower triangle of the normal matrices. Overwritten.
        right_sides: Right-hand sides. Overwritten.
        pivot_tolerances: For each unknown, the pivot at or below which it is undetermined.
        lags: Regressors at each point of estimation.
        values: Responses at each point of estimation.
    """
    order, unknown_count = len(lags), len(right_sides)
    design = [lag.expand_as(right_sides[0]).clone() for lag in lags]

    # Gaussian elimination, which leaves a triangular system in the coefficients alone.
    leverage = torch.zeros_like(right_sides[0])
    factors = {}
    for pivot in range(unknown_count):
        # An infinite pivot sets an undetermined unknown to 0.
        normal[pivot][pivot].masked_fill_(normal[pivot][pivot] <= pivot_tolerances[pivot], torch.inf)
        if pivot >= order:
            leverage.addcdiv_(design[pivot - order].square(), normal[pivot][pivot])
        for row in range(pivot + 1, unknown_count):
            factor = factors[row, pivot] = normal[row][pivot] / normal[pivot][pivot]
            right_sides[row].addcmul_(factor, right_sides[pivot], value=-1)
            for column in range(pivot + 1, row + 1):
                normal[row][column].addcmul_(factor, normal[column][pivot], value=-1)
            if pivot >= order:
                design[row - order].addcmul_(factor, design[pivot - order], value=-1)
    solution: dict[int, Tensor] = {}
    for row in reversed(range(order, unknown_count)):
        solution[row] = right_sides[row] / normal[row][row] - sum(
            factors[later, row] * solution[later] for later in solution
        )

    coefficients = torch.stack([solution[order + lag] for lag in range(order)])
    residuals = values - sum(coefficients[lag] * lags[lag] for lag in range(order))
    return coefficients, (residuals / (1 - leverage)).square().mean(-1).nan_to_num(torch.inf)
