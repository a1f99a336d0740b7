"""The registry of components: built-in ones, and those that installed plug-ins declare as entry points.

Components are imported only when they are loaded, so listing them never imports PyTorch.
"""

import importlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from feint.errors import FeintError, make_unknown_name_error, summarize_exception
from feint.registry import builtin


@dataclass(frozen=True)
class Registration:
    """One component of a registry.

    Attributes:
        reference: Its import path, as "package.module:name".
        summary: One line for `feint list` and the reference docs.
        distribution: The plug-in that provides it; None for a built-in component.
    """

    reference: str
    summary: str
    distribution: str | None = None

    @property
    def module_name(self) -> str:
        """The module that defines the component."""
        return self.reference.partition(":")[0]


class Registry(Mapping[str, Registration]):
    """The components of one kind, by lowercase name. A plug-in cannot replace a built-in name.

    Args:
        kind: What error messages call a component, such as "attack".
        group: The entry point group of plug-ins, such as "feint.attacks".
        builtins: Each built-in name's import path and summary.
    """

    def __init__(self, kind: str, group: str, builtins: Mapping[str, tuple[str, str]]) -> None:
        self.kind, self.group = kind, group
        self._builtins = {name: Registration(*fields) for name, fields in builtins.items()}

    @cached_property
    def _plugins(self) -> dict[str, Registration]:
        from importlib.metadata import entry_points  # scans every installed distribution

        plugins = {}
        for point in sorted(entry_points(group=self.group), key=lambda point: point.name):
            assert point.dist is not None
            summary = (point.dist.metadata.get_all("Summary") or [""])[0]
            plugins[point.name.lower()] = Registration(f"{point.module}:{point.attr}", summary, point.dist.name)
        return {name: registration for name, registration in plugins.items() if name not in self._builtins}

    def __getitem__(self, name: str) -> Registration:
        return self._builtins[name] if name in self._builtins else self._plugins[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._builtins, *self._plugins])

    def __len__(self) -> int:
        return len(self._builtins) + len(self._plugins)

    def load_component(self, name: str) -> Any:
        """Import a component by its registered name, in any letter case. This is safe for a name read from a file.

        Raises:
            FeintError: If no component has that name, or its module cannot be imported.
        """
        if name.lower() not in self:
            raise make_unknown_name_error(self.kind, name, self)
        return import_object(self[name.lower()].reference)

    def resolve_reference(self, reference: str) -> Any:
        """Import a component by its registered name or by "package.module:name", which runs that module's code."""
        return import_object(reference) if ":" in reference else self.load_component(reference)


NETWORKS = Registry("network", "feint.networks", builtin.NETWORKS)
ATTACKS = Registry("attack", "feint.attacks", builtin.ATTACKS)
UNIVERSAL = Registry("universal method", "feint.universal", builtin.UNIVERSAL)
DEFENSES = Registry("defense", "feint.defenses", builtin.DEFENSES)
READERS = Registry("data format", "feint.readers", builtin.READERS)
MODEL_LOADERS = Registry("model loader", "feint.model_loaders", builtin.MODEL_LOADERS)
DOMAINS = Registry("domain", "feint.domains", builtin.DOMAINS)

REGISTRIES = {
    "models": NETWORKS,
    "attacks": ATTACKS,
    "universal": UNIVERSAL,
    "defenses": DEFENSES,
    "formats": READERS,
    "loaders": MODEL_LOADERS,
    "domains": DOMAINS,
}
"""Every registry, by its heading in `feint list`."""


def import_object(reference: str) -> Any:
    """Import "package.module:name". This runs the module's code.

    Raises:
        FeintError: If the module raises any exception, or lacks that name.
    """
    module_name, _, name = reference.partition(":")
    try:
        return getattr(importlib.import_module(module_name), name)
    except Exception as error:  # the module's own code may raise anything
        raise FeintError(f"Cannot import '{reference}': {summarize_exception(error)}.") from error
