"""`feint export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from feint.cli.options import ForceOption, print_note


def export(
    file: Annotated[Path, Argument(help="The output of `feint attack` or `feint universal`, or a study's directory.")],
    out: Annotated[Path, Option(help="The file to write, or the directory for a format with a file per sample.")],
    output_format: Annotated[
        str | None,
        Option(
            "--format",
            help="npz, npy, safetensors, png, ntu, pyskl, openpose, csv, csv-table, or source for the data's own. "
            "By default the suffix of --out decides; without one, source.",
        ),
    ] = None,
    attack: Annotated[str | None, Option(help="Of a study: the name of an attack or a universal method.")] = None,
    surrogate: Annotated[str | None, Option(help="Of a study: the surrogate's name; A+B for an ensemble.")] = None,
    eps: Annotated[str | None, Option(help="Of a study: the budget, such as 0.01 or 8/255.")] = None,
    model: Annotated[str | None, Option(help="Of a study: the name of a model that it trained.")] = None,
    force: ForceOption = False,
) -> None:
    """Write adversarial samples or a perturbation for other tools, or take a result or a model out of a study."""
    from feint.progress import showing_progress
    from feint.workflows import export as workflow

    with showing_progress():
        notes = workflow.export(
            file, out, format=output_format, attack=attack, surrogate=surrogate, eps=eps, model=model, force=force
        )
    for note in notes:
        print_note(note)
    print(f"Saved {out}.")
