"""Tables as terminal output, Markdown, LaTeX and CSV. In each, a user's names stay text."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from feint.names import escape_formula
from feint.report.escaping import strip_control_characters
from feint.report.tables import LEGEND, Table

LATEX_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "†": r"$^\dagger$"}
LATEX_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
LATEX_ESCAPES |= {character: "\\" + character for character in "&%$#_{}"}


def print_tables(tables: Iterable[Table]) -> None:
    """Print tables to standard output, at whatever width they need."""
    console = Console(highlight=False)
    for table in tables:
        rich_table = RichTable(
            title=Text(strip_control_characters(table.title)), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False
        )
        for index, name in enumerate(table.header):
            heading = (
                strip_control_characters(name)
                if index < table.label_column_count
                else strip_control_characters(name).replace(" ", "\n", 1)
            )
            rich_table.add_column(Text(heading), justify="left" if index < table.label_column_count else "right")
        for row in table.rows:
            rich_table.add_row(*(Text(strip_control_characters(cell.text)) for cell in row))
        # A table that is too wide runs over the edge: cutting digits off would misreport.
        console.width = max(
            console.width, console.measure(rich_table, options=console.options.update_width(10_000)).maximum
        )
        console.print(rich_table)


def to_markdown(tables: Iterable[Table]) -> str:
    """Return the tables, and their legend, as Markdown."""

    def escape_text(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", strip_control_characters(text))

    blocks = []
    for table in tables:
        rule = ["---" if index < table.label_column_count else "--:" for index in range(len(table.header))]
        lines = [
            list(map(escape_text, table.header)),
            rule,
            *([escape_text(cell.text) for cell in row] for row in table.rows),
        ]
        blocks.append(f"**{escape_text(table.title)}**\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines))
    return "\n".join([*blocks, escape_text(LEGEND) + "\n"])


def to_latex(tables: Iterable[Table]) -> str:
    """Return the tables as LaTeX, for the booktabs package."""

    def escape_text(text: str) -> str:
        return "".join(LATEX_ESCAPES.get(character, character) for character in strip_control_characters(text))

    lines = [r"% Needs \usepackage{booktabs}"]
    for table in tables:
        columns = "l" * table.label_column_count + "r" * (len(table.header) - table.label_column_count)
        lines += [
            r"\begin{table}",
            rf"\caption{{{escape_text(table.title)}. {escape_text(LEGEND)}}}",
            rf"\begin{{tabular}}{{{columns}}}",
        ]
        lines += [r"\toprule", " & ".join(map(escape_text, table.header)) + r" \\", r"\midrule"]
        lines += [" & ".join(escape_text(cell.text) for cell in row) + r" \\" for row in table.rows]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


def to_csv(rows: list[dict[str, Any]]) -> str:
    """Return rows as CSV text. None is an empty field.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """

    def format_field(value: Any) -> Any:
        if isinstance(value, str):
            return escape_formula(strip_control_characters(value))
        return f"{value:.8g}" if isinstance(value, float) else value

    columns = list(dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row))
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: format_field(value) for name, value in row.items()} for row in rows)
    return text.getvalue()
