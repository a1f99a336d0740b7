"""`feint data`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from feint.cli.options import DataOverridesOption, JsonOption, parse_overrides
from feint.report.escaping import strip_control_characters

app = typer.Typer(no_args_is_help=True, help="Inspect or download data sets.")


@app.command()
def info(
    path: Annotated[Path, typer.Argument(help="A file or a directory.")],
    data_overrides: DataOverridesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Recognize a data set, prepare it, and describe it."""
    from feint.loading.datasets import load_dataset
    from feint.progress import showing_progress

    with showing_progress():
        data = load_dataset(path, **parse_overrides(data_overrides))
    metadata = {
        "format": data.format,
        "protocol": data.protocol,
        "samples": len(data),
        "train": len(data.train),
        "validation": len(data.validation),
        "test": len(data.test),
        "classes": data.classes,
        "shape": list(data.domain.shape),
        **data.domain.describe_inputs(),
        "skipped": sum(data.skipped.values()),
        "skipped_by_cause": dict(data.skipped),
        "repaired": dict(data.repaired),
    }
    if as_json:
        lists = {"class_names": data.class_names, "joint_names": data.joint_names, "notes": data.notes}
        print(json.dumps(metadata | {name: list(values) for name, values in lists.items()}))
        return
    for name, value in metadata.items():
        if value not in ({}, None):
            print(strip_control_characters(f"{name.replace('_', ' '):17} {value}"))
    if any(not name.isdecimal() for name in data.class_names):
        print(
            strip_control_characters(
                f"{'class names':17} " + ", ".join(f"{i} {name}" for i, name in enumerate(data.class_names))
            )
        )
    for note in data.notes:
        print(strip_control_characters(note))


@app.command()
def get(
    name: Annotated[str, typer.Argument(help="utd-mhad, nw-ucla, hdm05, ntu60 or ntu120.")],
    out: Annotated[Path | None, typer.Option(help="The directory to create; by default, the data set's name.")] = None,
    url: Annotated[str | None, typer.Option(help="Fetch the zip archive from this URL instead.")] = None,
) -> None:
    """Download a data set that has a public URL, or say how to obtain one that has none."""
    from feint.loading.downloads import INSTRUCTIONS, download_dataset

    name = name.lower()
    if name in INSTRUCTIONS and url is None:
        print(INSTRUCTIONS[name])
        return
    download_dataset(name, out or Path(name), url)
    print(f"Saved to {out or name}. Its owners' terms apply.")
