"""One file's rates on several victims, for the terminal."""

import sys

from feint.evaluation.diagnostics import find_result_warnings
from feint.evaluation.results import ResultRecord, Results
from feint.report.escaping import strip_control_characters
from feint.report.formats import print_tables
from feint.report.tables import Table, TableCell, format_budget_unit


def list_notes(results: Results) -> list[str]:
    """Return the notes on the inputs, then the diagnostics."""
    return [*results.metadata["notes"], *find_result_warnings(results)]


def print_results(results: Results) -> None:
    """Print the rates to standard output, and the notes to standard error."""
    if results.records:
        print_tables([_make_summary_table(results.records)])
        columns = {name: value for name, value in results.records[0].metadata.items() if name != "eps_unit"}
        print(", ".join(f"{name.replace('_', ' ')} {value:.5g}" for name, value in columns.items() if value))
    for note in list_notes(results):
        print(strip_control_characters(note), file=sys.stderr)


def _make_summary_table(records: list[ResultRecord]) -> Table:
    first, rows = records[0], []
    is_per_sample = first.family == "attack"
    for record in records:
        assert record.predictions is not None
        secondary_metric = record.predictions.raw_success if is_per_sample else record.predictions.success
        rates = [rate.value for rate in (record.control, secondary_metric, record.predictions.clean_error)]
        name = record.victim + ("" if record.group == "all" else f" ({record.group})")
        texts = [name, record.relation, str(record.primary_metric)]
        rows.append([TableCell(text) for text in texts + ["undefined" if r is None else f"{r:.1%}" for r in rates]])
    primary, secondary = ("success", "raw") if is_per_sample else ("tFR" if first.is_targeted else "ntFR", "success")
    title = f"{first.attack}{', targeted' if first.is_targeted else ''}, {first.budget}{format_budget_unit(records)}"
    return Table(title, ["victim", "relation", primary, "noise", secondary, "clean error"], rows)
