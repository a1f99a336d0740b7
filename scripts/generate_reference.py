"""Generate the site's command, option and API reference from the code. MkDocs runs this file during a build."""

import ast
import importlib
import inspect
import json
import pkgutil
import re
import textwrap
import types
import typing
from functools import cache
from itertools import pairwise
from pathlib import PurePath

import typer.main
from pydantic.fields import FieldInfo

import feint
from feint import registry
from feint.cli import app
from feint.config import Config

API_MODULES = ("feint", "feint.attacks", "feint.universal", "feint.defenses")
BOUND_SYMBOLS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
INTERNAL_OPTIONS = ("automatic_protocol", "checkpoint_protocol", "model_inputs")  # Feint sets these from a model


def escape_text(text: str) -> str:
    """Return `text` on one line, with the characters that Markdown would interpret escaped outside code spans."""
    segments = " ".join(text.split()).split("`")
    segments[::2] = [re.sub(r"([*|\[\]])", r"\\\1", segment).replace("<", "&lt;") for segment in segments[::2]]
    return "`".join(segments)


def format_table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def format_value(value: object) -> str:
    return "unset" if value is None else f"`{json.dumps(value, default=str)}`"


def format_type(annotation: object) -> str:
    """Describe a type as a user writes it in TOML or with --set, where None cannot be written."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return format_type(arguments[0])
    if origin is typing.Literal:
        return ", ".join(map(format_value, arguments))
    if origin in (typing.Union, types.UnionType):
        return " or ".join(format_type(argument) for argument in arguments if argument is not types.NoneType)
    if origin is tuple and arguments[-1] is not ...:
        return f"list of {len(arguments)} {format_type(arguments[0])}"
    if origin in (list, tuple):
        return f"list of {format_type(arguments[0])}"
    if origin is dict or (inspect.isclass(annotation) and issubclass(annotation, Config)):
        return "table"
    if inspect.isclass(annotation) and issubclass(annotation, PurePath):
        return "path"
    return getattr(annotation, "__name__", str(annotation))


def format_bounds(field: FieldInfo) -> list[str]:
    return [
        f"{symbol}&nbsp;{getattr(constraint, name)}"
        for constraint in field.metadata
        for name, symbol in BOUND_SYMBOLS.items()
        if getattr(constraint, name, None) is not None
    ]


@cache
def read_attribute_docstrings(owner: type) -> dict[str, str]:
    """Return the string literal below each annotated attribute in the body of `owner`."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0]
    return {
        statement.target.id: following.value.value
        for statement, following in pairwise(definition.body)
        if isinstance(statement, ast.AnnAssign)
        and isinstance(following, ast.Expr)
        and isinstance(following.value, ast.Constant)
    }


def find_field_docstring(config_class: type[Config], name: str) -> str:
    """Return the first docstring of the field `name` along the MRO, or an empty string."""
    owners = [owner for owner in config_class.__mro__ if issubclass(owner, Config)]
    return next(filter(None, (read_attribute_docstrings(owner).get(name) for owner in owners)), "")


@cache
def list_config_classes() -> frozenset[type[Config]]:
    """Return every `Config` class of the package, whichever module defines it."""
    names = [module.name for module in pkgutil.walk_packages(feint.__path__, "feint.")]
    config_classes = set()
    for name in names:
        if name.endswith(".__main__"):
            continue
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError as error:
            if error.name == "ray":  # an optional dependency
                continue
            raise
        members = inspect.getmembers(module, inspect.isclass)
        config_classes |= {value for _, value in members if value.__module__ == name and issubclass(value, Config)}
    return frozenset(config_classes)


def find_config_class(name: str) -> type[Config]:
    (config_class,) = [candidate for candidate in list_config_classes() if candidate.__name__ == name]
    return config_class


def format_options(config_class: type[Config]) -> str:
    """Return a table of the fields of `config_class`, with a column for its published settings if it has any."""
    paper_options = getattr(config_class, "paper_options", {})
    rows = [
        [
            f"`{name}`",
            ", ".join([format_type(field.annotation), *format_bounds(field)]),
            "required" if field.is_required() else format_value(field.get_default(call_default_factory=True)),
            *([format_value(paper_options[name]) if name in paper_options else ""] if paper_options else []),
            escape_text(find_field_docstring(config_class, name)),
        ]
        for name, field in config_class.model_fields.items()
        if name not in INTERNAL_OPTIONS
    ]
    return format_table(["option", "type", "default", *['`preset="paper"`'] * bool(paper_options), "description"], rows)


def list_builtin_summaries(components: registry.Registry) -> dict[str, str]:
    """Return each summary by name. Plug-ins that are installed beside Feint are not part of its reference."""
    return {name: escape_text(entry.summary) for name, entry in components.items() if entry.distribution is None}


def format_summaries(components: registry.Registry) -> str:
    rows = [[f"`{name}`", summary] for name, summary in list_builtin_summaries(components).items()]
    return format_table([components.kind, "description"], rows)


def format_methods(components: registry.Registry, module_name: str) -> str:
    """Return a section with the summary, the Python name and the options of each method."""
    sections = []
    for name, summary in list_builtin_summaries(components).items():
        method_class = components.load_component(name)
        link = f"[`{module_name}.{method_class.__name__}`][{get_import_path(method_class)}]"
        sections += [f"## {name}", f"{link}: {summary}.", format_options(method_class)]
    return "\n\n".join(sections)


def get_import_path(value: type | types.FunctionType) -> str:
    return f"{value.__module__}.{value.__qualname__}"


def list_public_names(module: types.ModuleType) -> list[str]:
    names = getattr(module, "__all__", None) or dir(module)
    return sorted(name for name in names if not name.startswith("_") and not inspect.ismodule(getattr(module, name)))


def make_api_pages() -> dict[str, list[str]]:
    """Return a page for each of `API_MODULES`. An object that two of them export is documented on the first."""
    pages, documented_paths = {}, set()
    for module_name in API_MODULES:
        module = importlib.import_module(module_name)
        blocks = [f"# {module_name}", inspect.getdoc(module)]
        for name in list_public_names(module):
            value, public_path = getattr(module, name), f"{module_name}.{name}"
            is_definition = inspect.isclass(value) or inspect.isfunction(inspect.unwrap(value))
            path = get_import_path(value) if is_definition else public_path
            if path in documented_paths:
                blocks += [f"## {name}", f"See [`{name}`][{path}]."]
            else:
                blocks.append(f"::: {path}\n    options:\n      heading: {public_path}\n      toc_label: {name}")
            documented_paths.add(path)
        pages[f"api/{module_name}.md"] = blocks
    return pages


def format_command(command: typing.Any, command_line: str) -> list[str]:
    """Return a section for a Typer command, and one for each of its subcommands."""
    rows, usage = [], command_line
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            label = parameter.name.upper() + "..." * (parameter.nargs == -1)
            usage += f" {label}" if parameter.required else f" [{label}]"
        else:
            label = " / ".join(parameter.opts + parameter.secondary_opts)
            label += "" if parameter.is_flag else f" {parameter.metavar or 'VALUE'}"
        default = "" if parameter.default is None or parameter.default is False else format_value(parameter.default)
        rows.append([f"`{label}`", "required" if parameter.required else default, escape_text(parameter.help or "")])
    subcommands = getattr(command, "commands", {})
    blocks = [f"## {command_line}", f"`{usage} [OPTIONS]{' [COMMAND]' * bool(subcommands)}`"]
    blocks.append(escape_text(command.help or ""))
    if rows:
        blocks.append(format_table(["argument or option", "default", "description"], rows))
    for name, subcommand in subcommands.items():
        blocks += format_command(subcommand, f"{command_line} {name}")
    return blocks


def make_pages() -> dict[str, str]:
    """Return the Markdown of every reference page, by its path in the site."""
    pages = {
        "commands.md": [
            "# Commands",
            "The exit status is 1 if part of a study failed, and 2 for invalid input.",
            *format_command(typer.main.get_command(app), "feint"),
        ],
        "attack-options.md": [
            "# Attack options",
            "Set them as keywords, with `feint attack --set KEY=VALUE`, or under `[[attacks]]` in a study.",
            format_methods(registry.ATTACKS, "feint.attacks"),
        ],
        "universal-options.md": [
            "# Options of universal methods",
            "Set them as keywords, with `feint universal --set KEY=VALUE`, or under `[[universal]]` in a study.",
            format_methods(registry.UNIVERSAL, "feint.universal"),
        ],
        "training-options.md": [
            "# Training and defense options",
            "Set them as keywords of `feint.train`, with the flags or `--set` of `feint train`, or under `[models]` in "
            "a study. In Python and in studies, a defense's options go in `defense_options`.",
            "## Networks",
            format_summaries(registry.NETWORKS),
            "## Training",
            format_options(find_config_class("TrainingJob")),
            format_methods(registry.DEFENSES, "feint.defenses"),
        ],
        "data-options.md": [
            "# Data options",
            "Set them as keywords of `feint.load_dataset`, with `--data-set KEY=VALUE`, or under `[data]` in a study.",
            format_options(find_config_class("DataOptions")),
            "## Formats",
            format_summaries(registry.READERS),
        ],
        "study-options.md": [
            "# Study and landscape options",
            "## Study",
            "The top-level keys of a [study file](../studies.md).",
            format_options(find_config_class("Study")),
            "## Landscape",
            "Set them with `feint landscape --set KEY=VALUE`, or under `[[landscapes]]` in a study.",
            format_options(find_config_class("Landscape")),
        ],
        **make_api_pages(),
    }
    return {f"reference/{name}": "\n\n".join(blocks) + "\n" for name, blocks in pages.items()}


def write_pages() -> None:
    import mkdocs_gen_files

    for page_path, markdown in make_pages().items():
        with mkdocs_gen_files.open(page_path, "w", encoding="utf-8") as file:
            file.write(markdown)


if __name__ == "<run_path>":  # the name under which mkdocs-gen-files runs a script
    write_pages()
