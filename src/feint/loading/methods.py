"""Building attacks and universal methods from a name and options."""

from collections.abc import Mapping
from typing import Any, TypeVar

from feint import registry
from feint.attacks import Attack
from feint.config import Config
from feint.errors import FeintError
from feint.storage.code_hash import hash_code
from feint.universal import UniversalAttack

T = TypeVar("T", bound=Config)


def make_attack(name: str, options: Mapping[str, Any]) -> Attack:
    """Build a per-sample attack from a registered name or "package.module:Class".

    Raises:
        FeintError: If the name or an option is invalid.
    """
    return _make_method(registry.ATTACKS, name, Attack, options)  # type: ignore[type-abstract]


def make_universal_attack(name: str, options: Mapping[str, Any]) -> UniversalAttack:
    """Build a universal method from a registered name or "package.module:Class".

    Raises:
        FeintError: If the name or an option is invalid.
    """
    return _make_method(registry.UNIVERSAL, name, UniversalAttack, options)


def _make_method(methods: registry.Registry, name: str, base: type[T], options: Mapping[str, Any]) -> T:
    method_class = methods.resolve_reference(name)
    if not (isinstance(method_class, type) and issubclass(method_class, base)):
        raise FeintError(
            f"Expected '{name}' to be a subclass of {methods.group}.{base.__name__}, got {method_class!r}."
        )
    if missing := sorted(getattr(method_class, "__abstractmethods__", ())):
        raise FeintError(f"The {methods.kind} '{name}' must define: {', '.join(missing)}.")
    return method_class(**options)


def describe_method(method: Config) -> list[Any]:
    """Return a method's part of a cache key: its name, its options and, if it is a user's, all of its code."""
    module = type(method).__module__
    code = None if module.startswith("feint.") else hash_code(type(method), entry_module=module)
    return [type(method).__name__, method.model_dump(mode="json"), code]
