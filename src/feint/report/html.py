"""The self-contained HTML report, and the other output files of a study."""

import base64
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from feint.core.criterion import NO_PREDICTION
from feint.evaluation.comparisons import compare_attacks, list_worst_cases
from feint.evaluation.diagnostics import find_result_warnings
from feint.evaluation.results import NO_SURROGATE, FigureData, ResultRecord, Results, group_records
from feint.loading.datasets import restore_domain
from feint.report import figures, formats
from feint.report.tables import LEGEND, Table, TableCell, make_transfer_tables
from feint.storage.atomic import write_text

REFERENCE_ATTACK = "mifgsm"


def write_report_files(results: Results, output_directory: Path) -> None:
    """Write results.csv, comparisons.csv, tables.md, tables.tex and report.html, each atomically."""
    tables, comparisons = make_transfer_tables(results.records), list(compare_attacks(results.records))
    write_text(output_directory / "results.csv", formats.to_csv([record.to_row() for record in results.records]))
    write_text(output_directory / "comparisons.csv", formats.to_csv(comparisons))
    write_text(output_directory / "tables.md", formats.to_markdown(tables))
    write_text(output_directory / "tables.tex", formats.to_latex(tables))
    write_text(output_directory / "report.html", render_report(results, tables, comparisons))


def render_report(results: Results, tables: list[Table], comparisons: list[dict[str, Any]]) -> str:
    """Return the HTML report: one page, with its images inline and no outside links."""
    metadata, records, domain = results.metadata, results.records, restore_domain(results.metadata["domain"])
    examples, perturbations, landscapes = (
        [figure for figure in results.figure_data if figure.kind == kind]
        for kind in ("example", "perturbation", "landscape")
    )
    attacks, parameter_counts = [r for r in records if r.surrogate != NO_SURROGATE], metadata["parameters_a_step"]
    has_ensembles = len(set(parameter_counts.values())) > 1 and any("+" in record.surrogate for record in records)
    templates = jinja2.Environment(loader=jinja2.PackageLoader("feint.report", "."), autoescape=True, trim_blocks=True)
    templates.filters |= {"to_data_url": _to_data_url, "class_name": partial(_get_class_name, results)}
    return templates.get_template("report.html").render(
        study=metadata,
        legend=LEGEND,
        failures=results.failures,
        warnings=find_result_warnings(results),
        is_targeted=any(record.is_targeted for record in records),
        tables=tables,
        budget_plot=figures.plot_success_against_budget(attacks) if attacks else None,
        size_plot=figures.plot_success_against_parameters(attacks, parameter_counts) if has_ensembles else None,
        worst_cases=_make_worst_case_table(records),
        comparisons=_make_comparison_table(comparisons),
        models=_make_model_table(results),
        examples=[(f.metadata, domain.draw_example(f.tensors["clean"], f.tensors["perturbed"])) for f in examples],
        perturbations=[
            (f.metadata, domain.draw_perturbation(f.tensors["delta"]), _list_dominant_classes(results, f))
            for f in perturbations
        ],
        landscape_plot=figures.plot_landscapes(landscapes) if landscapes else None,
    )


def _get_class_name(results: Results, index: int) -> str:
    if index == NO_PREDICTION:
        return "no class (its logits are not finite)"
    names = results.metadata["class_names"]
    return names[index] if 0 <= index < len(names) else f"class {index}"


def _list_dominant_classes(results: Results, perturbation: FigureData) -> list[tuple[str, str]]:
    """Name, for each victim, the classes that most of the changed predictions went to."""
    row = [r for r in results.records if [r.attack, r.surrogate, r.budget] == perturbation.metadata["row"]]
    summaries = []
    for victim, group in group_records(row, lambda record: record.victim).items():
        counts = Counter(index for r in group if (p := r.predictions) for index in p.perturbed[p.is_changed].tolist())
        texts = [f"{_get_class_name(results, i)} {count / counts.total():.0%}" for i, count in counts.most_common(3)]
        summaries.append((victim, ", ".join(texts) or "nothing changed"))
    return summaries


def _to_data_url(image: bytes) -> str:
    return f"data:image/{'gif' if image.startswith(b'GIF') else 'png'};base64,{base64.b64encode(image).decode()}"


def _make_worst_case_table(records: list[ResultRecord]) -> Table:
    rows = [
        [TableCell(budget), TableCell(victim), *(TableCell(str(rate), rate.value) for rate in rates)]
        for budget, victim, *rates in list_worst_cases(records)
    ]
    return Table("Samples lost to at least one attack", ["budget", "victim", "any attack", "black-box attacks"], rows)


def _make_comparison_table(comparisons: list[dict[str, Any]]) -> Table:
    names = list(dict.fromkeys(pair[side] for pair in comparisons for side in ("against", "attack")))
    reference = REFERENCE_ATTACK if REFERENCE_ATTACK in names else next(iter(names), "")
    rows = []
    for pair in comparisons:
        if reference in (pair["attack"], pair["against"]) and pair["relation"] == "black-box" and pair["n"]:
            scale, other = (100, pair["attack"]) if pair["against"] == reference else (-100, pair["against"])
            low, high = sorted(scale * pair[end] for end in ("low", "high"))
            labels = [pair["budget"], pair["surrogate"], pair["victim"], other]
            numbers = [f"{scale * pair['difference'] + 0:+.1f}", f"{low:+.0f} to {high:+.0f}", f"{pair['p_value']:.2g}"]
            rows.append([TableCell(text) for text in labels + numbers])
    header = ["budget", "surrogate", "victim", "attack", "points", "95% interval", "p"]
    return Table(f"Each attack against {reference}, on the same samples", header, rows, label_column_count=4)


def _make_model_table(results: Results) -> Table:
    errors = {r.victim: str(r.predictions.clean_error) for r in results.records if r.predictions and r.group == "all"}
    rows = [
        [TableCell(text) for text in (name, model["fingerprint"], f"{model['parameters']:,}", errors.get(name, ""))]
        for name, model in results.metadata["models"].items()
    ]
    return Table("Models", ["model", "hash", "parameters", "clean error"], rows)
