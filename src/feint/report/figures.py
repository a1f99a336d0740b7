"""Plots, as PNG bytes."""

import io
import math
from statistics import fmean
from typing import Any

import matplotlib
import numpy as np
import torch
from matplotlib.figure import Figure

from feint.evaluation.results import NO_SURROGATE, FigureData, ResultRecord, compute_black_box_mean, group_records
from feint.report.escaping import strip_control_characters
from feint.report.tables import format_budget_unit

STYLE: Any = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
VARIANT_TITLES = {"plain": "plain", "heads": "post-trained heads", "dual": "dual-trained heads"}


@matplotlib.rc_context(STYLE)
def plot_success_against_budget(records: list[ResultRecord]) -> bytes:
    """Plot one panel for each surrogate. Solid lines are black-box means, dotted ones white-box, dashed ones noise."""
    records = [record for record in records if record.surrogate != NO_SURROGATE and record.group != "spared"]
    panels = group_records(records, lambda record: record.surrogate)
    colors = {attack: f"C{index}" for index, attack in enumerate(group_records(records, lambda record: record.attack))}
    column_count = min(len(panels), 3)
    row_count = math.ceil(len(panels) / column_count)
    figure, legend = Figure(figsize=(3.2 * column_count + 1.8, 2.9 * row_count), layout="constrained"), {}
    for index, (surrogate, panel) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(row_count, column_count, index)
        for attack, series in group_records(panel, lambda record: record.attack).items():
            budgets, points = zip(*sorted(group_records(series, lambda record: record.eps).items()), strict=True)
            transfer = [_to_percent(compute_black_box_mean(point)) for point in points]
            (legend[attack],) = axes.plot(budgets, transfer, "o-", color=colors[attack], markersize=4)
            axes.plot(budgets, [_compute_white_box_percent(p) for p in points], ".:", color=colors[attack], alpha=0.7)
            # Each attack has its own control, since its victims and its mask may differ. Equal controls coincide.
            noise = [_to_percent(compute_black_box_mean(point, of_control=True)) for point in points]
            if np.isnan(transfer).all():
                noise = [_compute_white_box_percent(point, of_control=True) for point in points]
            (noise_line,) = axes.plot(budgets, noise, "x--", color="0.45")
        budget_label = f"budget ({panel[0].norm}{format_budget_unit(panel)})"
        axes.set(title=f"from {surrogate}", xlabel=budget_label, ylabel="success (%)", ylim=(-3, 103))
    legend["noise"] = noise_line
    figure.legend(legend.values(), legend, loc="outside right upper", frameon=False)
    return _to_png(figure)


@matplotlib.rc_context(STYLE)
def plot_success_against_parameters(records: list[ResultRecord], parameter_counts: dict[str, int]) -> bytes:
    """Plot each attack's transfer against the size of the networks that it differentiates (TASAR, Figure 3)."""
    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="surrogate parameters per step", ylabel="black-box success (%)")
    for (attack, surrogate, budget), row in group_records(records, lambda r: (r.attack, r.surrogate, r.budget)).items():
        mean, parameter_count = compute_black_box_mean(row), parameter_counts.get(f"{attack}/{surrogate}")
        if mean is not None and parameter_count:
            axes.plot(parameter_count, 100 * mean, "o", label=f"{attack} from {surrogate}, {budget}")
    if axes.lines:
        figure.legend(loc="outside right upper", frameon=False)
    return _to_png(figure)


@matplotlib.rc_context(STYLE)
def plot_landscapes(landscapes: list[FigureData]) -> bytes:
    """Plot one row for each model and one surface for each variant, with contours beneath, on common axes."""
    column_count = max(len(landscape.metadata["variants"]) for landscape in landscapes)
    figure = Figure(figsize=(3.7 * column_count, 3.5 * len(landscapes)), layout="constrained")
    all_losses = torch.cat([landscape.tensors["losses"].flatten() for landscape in landscapes]).nan_to_num(0, 0, 0)
    limit = max(float(all_losses.quantile(0.9)), 1e-3)  # a few far corners would flatten everything else
    for row, landscape in enumerate(landscapes):
        options, tensors = landscape.metadata, landscape.tensors
        a, b = np.meshgrid(*[tensors["axis"].numpy()] * 2, indexing="ij")
        for column, variant in enumerate(options["variants"]):
            losses = tensors["losses"][column].nan_to_num(limit, limit).clamp_max(limit).numpy()
            axes = figure.add_subplot(len(landscapes), column_count, row * column_count + column + 1, projection="3d")
            axes.plot_surface(a, b, losses, cmap="viridis", vmin=0, vmax=limit, alpha=0.85)
            axes.contour(a, b, losses, levels=np.linspace(0, limit, 12), offset=0, cmap="viridis", linewidths=0.7)
            weights = "backbone" if variant == "plain" and options["move"] == "both" else options["move"]
            title = f"{strip_control_characters(options['title'])}, {VARIANT_TITLES[variant]}"
            sharpness = f"sharpness {tensors['sharpness'][column]:.3g} at {options['radius']:g}"
            axes.set(title=f"{title}\nmoving {weights}; {sharpness}", zlim=(0, limit))
            axes.locator_params(nbins=4)
    return _to_png(figure)


def _to_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()


def _to_percent(rate: float | None) -> float:
    return np.nan if rate is None else 100 * rate


def _compute_white_box_percent(records: list[ResultRecord], of_control: bool = False) -> float:
    rates = [r.control if of_control else r.primary_metric for r in records if r.relation == "white-box"]
    return fmean(_to_percent(rate.value) for rate in rates) if rates else np.nan
