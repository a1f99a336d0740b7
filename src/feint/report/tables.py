"""The attack x surrogate x victim tables, in a form that every output format can render."""

from dataclasses import dataclass

from feint.evaluation.results import NO_SURROGATE, ResultRecord, compute_black_box_mean, group_records

RELATION_MARKS = {"white-box": "*", "shared": "†"}
LEGEND = (
    "* white-box, or in the ensemble. † shares weights with the surrogate. Both are left out of the means. "
    "The noise mean is the control's rate on the same victims as that row's black-box mean."
)
FAMILY_TITLES = {
    "attack": "Success (%) on samples that the victim had right",
    "universal": "Universal perturbations: ntFR (%), or tFR where targeted",
    "input-dependent": "Input-dependent generators: ntFR (%), or tFR where targeted",
}
DISTORTION_HEADINGS = {"displacement": "moved", "bone_change": "bones", "acceleration": "accel.", "rms_change": "rms"}


@dataclass(frozen=True)
class TableCell:
    """A cell's text, the rate by which HTML colors it, and a second line that only HTML shows."""

    text: str = ""
    rate: float | None = None
    detail: str = ""


@dataclass(frozen=True)
class Table:
    """A table whose first `label_column_count` columns hold names, and whose others hold numbers."""

    title: str
    header: list[str]
    rows: list[list[TableCell]]
    label_column_count: int = 2


def make_transfer_tables(records: list[ResultRecord]) -> list[Table]:
    """Return one table for each family and budget, with a row for each attack and a column for each victim."""
    groups = group_records(records, lambda record: (record.family, record.budget))
    unit = format_budget_unit(records)
    return [
        _make_table(f"{FAMILY_TITLES[family]}, {budget}{unit}", group) for (family, budget), group in groups.items()
    ]


def format_budget_unit(records: list[ResultRecord]) -> str:
    """Return the unit of the records' budgets after a space, such as " px", or "" if they have none."""
    return next((f" {record.metadata['eps_unit']}" for record in records if "eps_unit" in record.metadata), "")


def _make_table(title: str, records: list[ResultRecord]) -> Table:
    by_victim = group_records(records, lambda record: record.victim)
    distortions = {key: heading for r in records for key in r.metadata if (heading := _get_distortion_heading(key))}
    by_row = group_records(records, lambda record: (record.attack, record.surrogate, record.group))
    rows = [_make_attack_row(group, list(by_victim), list(distortions)) for group in by_row.values()]
    padding = [TableCell()] * len(distortions)
    controls = {r.victim: r.control.value for r in records if r.predictions and not r.is_targeted and r.group == "all"}
    if controls and records[0].family != "attack":  # among per-sample attacks, noise has records of its own
        cells = [_make_percent_cell(controls.get(victim)) for victim in by_victim]
        rows.append([TableCell("noise"), TableCell(NO_SURROGATE), *cells, *[TableCell()] * 2, TableCell("0"), *padding])
    counts = [TableCell(str(max(r.primary_metric.sample_count for r in group))) for group in by_victim.values()]
    rows.append([TableCell("n"), TableCell(), *counts, *[TableCell()] * 3, *padding])
    header = ["attack", "surrogate", *by_victim, "black-box mean", "noise mean", "passes", *distortions.values()]
    return Table(title, header, rows)


def _make_attack_row(records: list[ResultRecord], victims: list[str], distortion_keys: list[str]) -> list[TableCell]:
    first, metadata = records[0], next((record.metadata for record in records if record.metadata), {})
    cells = {record.victim: _make_rate_cell(record) for record in records}
    qualifiers = ["targeted"] * any(record.is_targeted for record in records) + [first.group] * (first.group != "all")
    # The noise row has no surrogate, so a mean over its victims would not compare with any other row's.
    comparable = [] if first.surrogate == NO_SURROGATE else records
    return [
        TableCell(f"{first.attack} ({', '.join(qualifiers)})" if qualifiers else first.attack),
        TableCell(first.surrogate),
        *(cells.get(victim, TableCell()) for victim in victims),
        *(_make_percent_cell(compute_black_box_mean(comparable, of_control)) for of_control in (False, True)),
        TableCell(_format_number(metadata.get("gradient_passes"), ",g")),
        *(TableCell(_format_number(metadata.get(key), ".3g")) for key in distortion_keys),
    ]


def _make_rate_cell(record: ResultRecord) -> TableCell:
    if record.predictions is None:
        return TableCell("failed", detail=record.error or "")
    rate = record.primary_metric
    if rate.value is None:
        return TableCell("undefined", detail="n=0")
    low, high = rate.interval
    detail = f"{100 * low:.0f} to {100 * high:.0f}"
    if record.family != "attack":
        detail += f", n={rate.sample_count}, noise {100 * (record.control.value or 0):.1f}"
    return TableCell(f"{100 * rate.value:.1f}{RELATION_MARKS.get(record.relation, '')}", rate.value, detail)


def _make_percent_cell(rate: float | None) -> TableCell:
    return TableCell("" if rate is None else f"{100 * rate:.1f}", rate)


def _get_distortion_heading(key: str) -> str | None:
    name, _, unit = key.rpartition("_")
    return f"{DISTORTION_HEADINGS[name]} ({unit})" if name in DISTORTION_HEADINGS else None


def _format_number(value: float | None, format_spec: str) -> str:
    return "" if value is None else format(value, format_spec)
