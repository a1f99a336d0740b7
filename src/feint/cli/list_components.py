"""`feint list`."""

import json
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from feint import registry
from feint.cli.options import JsonOption
from feint.errors import make_unknown_name_error
from feint.report.escaping import strip_control_characters

DEFAULT_JSON_KINDS = ("models", "attacks", "universal", "defenses", "formats")


def list_components(
    kind: Annotated[str | None, Argument(help=f"Only one of: {', '.join(registry.REGISTRIES)}.")] = None,
    as_json: JsonOption = False,
    details: Annotated[
        bool, Option("--details", help="With --json: every kind, and each name's summary and import path.")
    ] = False,
) -> None:
    """List the networks, attacks, universal methods, defenses, data formats and model loaders, plug-ins included."""
    if kind is not None and kind not in registry.REGISTRIES:
        raise make_unknown_name_error("kind", kind, registry.REGISTRIES)
    kinds = [kind] if kind else DEFAULT_JSON_KINDS if as_json and not details else registry.REGISTRIES
    selected = {name: registry.REGISTRIES[name] for name in kinds}
    if as_json:
        print(json.dumps({name: _to_json(components, details) for name, components in selected.items()}))
    else:
        print("\n\n".join(_to_text(name, components) for name, components in selected.items()))


def _to_json(components: registry.Registry, details: bool) -> object:
    return {name: asdict(registration) for name, registration in components.items()} if details else list(components)


def _to_text(heading: str, components: registry.Registry) -> str:
    lines = [heading]
    for name, registration in components.items():
        origin = f" [{registration.distribution}]" if registration.distribution else ""
        lines.append(strip_control_characters(f"  {name:18} {registration.summary}{origin}"))
    return "\n".join(lines)
