"""`feint cache`."""

import json
from typing import Annotated

import typer

from feint.cli.options import JsonOption
from feint.report.escaping import strip_control_characters

app = typer.Typer()


@app.callback(invoke_without_command=True)
def show_cache(
    context: typer.Context,
    clear: Annotated[bool, typer.Option("--clear", help="The same as `feint cache clear`.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the cache's location and its size by kind, or clear it."""
    if context.invoked_subcommand is not None:
        context.obj = as_json
    elif clear:
        clear_entries(context, as_json=as_json)
    else:
        _print_sizes(as_json)


@app.command("clear")
def clear_entries(
    context: typer.Context,
    kinds: Annotated[list[str] | None, typer.Argument(help="Kinds that `feint cache` lists; by default, all.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Delete what Feint wrote to the cache, except what a running process has locked."""
    from feint.storage.cache_entries import clear_cache, measure_cache

    sizes_before = measure_cache()
    clear_cache([kind.lower() for kind in kinds] if kinds else sizes_before)
    freed_bytes = max(0, sum(sizes_before.values()) - sum(measure_cache().values()))
    _print_sizes(as_json or bool(context.obj), freed_bytes)


def _print_sizes(as_json: bool, freed_bytes: int | None = None) -> None:
    from rich.filesize import decimal

    from feint.storage.cache import get_cache_root
    from feint.storage.cache_entries import measure_cache

    sizes = measure_cache()
    totals = {"total": sum(sizes.values())} | ({} if freed_bytes is None else {"freed": freed_bytes})
    if as_json:
        summary = {"path": str(get_cache_root()), "bytes_by_kind": sizes}
        print(json.dumps(summary | {f"{name}_bytes": size for name, size in totals.items()}))
        return
    print(strip_control_characters(f"{'location':11}{get_cache_root()}"))
    for name, size in (sizes | totals).items():
        print(f"{name:11}{decimal(size)}")
