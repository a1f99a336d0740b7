"""The `feint` command. Each subcommand imports what it needs when it runs, so that --help is instant."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

import feint
from feint.cli import attack, cache, data, evaluate, studies, train
from feint.cli.export import export
from feint.cli.import_checkpoint import import_checkpoint
from feint.cli.landscape import landscape
from feint.cli.list_components import list_components
from feint.cli.show import show
from feint.cli.universal import universal
from feint.errors import FeintError
from feint.report.escaping import strip_control_characters
from feint.runtime.allocator import tune_allocator

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def handle_global_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Measure how well adversarial perturbations transfer between classifiers, and how much defenses help."""
    if version:
        print(feint.__version__)
        raise typer.Exit


app.command()(studies.demo)
app.command("list")(list_components)
app.command()(train.train)
app.command("import")(import_checkpoint)
app.command()(attack.attack)
app.command()(universal)
app.command()(evaluate.evaluate)
app.command()(export)
app.command()(studies.run)
app.command()(studies.report)
app.command()(landscape)
app.command()(show)
app.add_typer(data.app, name="data")
app.add_typer(cache.app, name="cache")


def main(arguments: list[str] | None = None) -> None:
    """Run the command. Bad input prints one message and exits with status 2."""
    tune_allocator()
    sys.path.append(str(Path.cwd()))  # for "my_module:build"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does, for names that the terminal cannot encode
    try:
        app(_expand_bare_target(sys.argv[1:] if arguments is None else arguments), prog_name="feint")
    except (FeintError, OSError) as error:
        print(strip_control_characters(f"Error: {error}"), file=sys.stderr)
        sys.exit(2)


def _expand_bare_target(arguments: list[str]) -> list[str]:
    """Let --target stand alone, which Typer cannot express."""
    return [
        "--target=random" if argument == "--target" and following.startswith("--") else argument
        for argument, following in zip(arguments, [*arguments[1:], "--"], strict=False)
    ]
