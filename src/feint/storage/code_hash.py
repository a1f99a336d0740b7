"""Hashing a user's code for cache keys: its source files, what they import, and the values that it refers to."""

import ast
import functools
import importlib.machinery
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from importlib.util import resolve_name
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

from feint.storage.hashing import hash_file, hash_json
from feint.storage.tensors import hash_tensors

LIBRARY_DIRECTORIES = (
    *(Path(directory) for directory in (*site.getsitepackages(), site.getusersitepackages())),
    Path(sysconfig.get_path("stdlib")),
    Path(__file__).parents[1],
)
MODULE_INTERNALS = frozenset(vars(nn.Module())) - {"_modules", "_buffers", "_forward_hooks", "_forward_pre_hooks"}


def hash_code(*values: object, entry_module: str | None = None) -> str:
    """Hash the code and the plain state that determine how `values` behave.

    A user's modules count by their source, with everything that they import. An installed library counts by its
    installation time.

    Args:
        *values: Models, classes, functions or any other objects.
        entry_module: A module whose package counts as a user's even if it is installed.
    """
    hasher = _CodeHasher(entry_module)
    if entry_module is not None:
        hasher.add_module(entry_module)
    return hash_json(hasher.describe_value(values), hasher.modules)


class _CodeHasher:
    def __init__(self, entry_module: str | None) -> None:
        self.entry_package = (entry_module or "").partition(".")[0]
        self.modules: dict[str, str] = {}
        self.visited: dict[int, object] = {}  # references the objects, so that no id is reused

    def add_module(self, name: str) -> None:
        """Record a module, its parent packages and, if it is a user's, all that it imports."""
        package = name.partition(".")[0]
        if name in self.modules or package == "feint" or (path := _find_module_file(name)) is None:
            return
        if self.is_library(name):
            self.modules[package] = str((_find_module_file(package) or path).stat().st_mtime_ns)
            return
        self.modules[name] = hash_file(path)
        for imported in (name.rpartition(".")[0], *_list_imports(name, path)):
            self.add_module(imported)

    def is_library(self, name: str) -> bool:
        package, path = name.partition(".")[0], _find_module_file(name)
        if path is None:
            return package in sys.stdlib_module_names or package == "torch"
        return package != self.entry_package and any(map(path.is_relative_to, LIBRARY_DIRECTORIES))

    def describe_value(self, value: Any) -> Any:
        """Return JSON that is the same in every process for the same code and state."""
        if isinstance(value, bool | int | float | complex | str | bytes | Enum | PurePath | np.generic | range | None):
            return repr(value)
        if isinstance(value, Tensor):
            has_values = type(value) in (Tensor, nn.Parameter) and not (value.is_meta or value.is_sparse)
            return hash_tensors({"": value}) if has_values else None
        if isinstance(value, np.ndarray):
            return self.describe_value(value.tolist())
        if id(value) in self.visited:
            return None
        self.visited[id(value)] = value
        if isinstance(value, Mapping):
            return [
                [key if isinstance(key, str) else None, self.describe_value(item)] for key, item in list(value.items())
            ]
        if isinstance(value, list | tuple):
            return [self.describe_value(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(str(self.describe_value(item)) for item in value)
        if isinstance(value, ModuleType):
            self.add_module(value.__name__)
            return value.__name__
        if isinstance(value, functools.partial):
            return self.describe_value([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return self.describe_value([value.__func__, value.__self__])
        if isinstance(value, type | FunctionType) or inspect.isbuiltin(value):
            return self.describe_definition(value)
        has_state = isinstance(value, nn.Module) or not self.is_library(type(value).__module__)
        attributes = getattr(value, "__dict__", {}) if has_state else {}
        return self.describe_value(
            [type(value), {key: attributes[key] for key in attributes if key not in MODULE_INTERNALS}]
        )

    def describe_definition(self, definition: Any) -> Any:
        module, name = definition.__module__ or "builtins", definition.__qualname__
        self.add_module(module)
        if self.is_library(module):
            return name
        if isinstance(definition, type):
            members = {key: item for key, item in vars(definition).items() if key == "__init__" or key[0] != "_"}
            methods = [item for item in vars(definition).values() if isinstance(item, FunctionType)]
            return [name, self.describe_value([definition.__bases__, members, methods])]
        if not isinstance(definition, FunctionType):
            return name
        codes = list(_walk_code(definition.__code__))
        constants = [value for code in codes for value in code.co_consts if not isinstance(value, CodeType)]
        scope = definition.__globals__
        referenced = {key: scope[key] for code in codes for key in code.co_names if key in scope}
        closure = []
        for cell in definition.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                closure.append(cell.cell_contents)
        instructions = [(code.co_code, code.co_names) for code in codes]
        return self.describe_value([name, instructions, constants, referenced, closure, definition.__defaults__])


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _find_module_file(name: str) -> Path | None:
    """Locate a module without importing it or its parent packages."""
    if name in sys.modules:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        return Path(file) if file and Path(file).is_file() else None
    locations, spec = None, None
    for part in name.split("."):
        spec = importlib.machinery.PathFinder.find_spec(part, locations) if part else None
        if spec is None:
            return None
        locations = list(spec.submodule_search_locations or ())
    return Path(spec.origin) if spec is not None and spec.origin else None


def _list_imports(name: str, path: Path) -> Iterator[str]:
    """Yield every module that a source file may import, inside functions and through `importlib` too."""
    package = name if path.stem == "__init__" else name.rpartition(".")[0]
    with suppress(SyntaxError, ValueError):  # a compiled extension has no source
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Import(names):
                    yield from (alias.name for alias in names)
                case ast.ImportFrom(module, names, level) if package or not level:
                    with suppress(ImportError):
                        parent = resolve_name("." * level + (module or ""), package)
                        yield from (parent, *(f"{parent}.{alias.name}" for alias in names))
                case ast.Call(
                    ast.Attribute(attr="import_module") | ast.Name("import_module" | "__import__"),
                    [ast.Constant(str(module)), *_],
                ):
                    yield module
