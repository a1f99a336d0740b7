"""The study file."""

import math
import tomllib
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from feint import limits
from feint.config import Config
from feint.core.budget import Budget, make_budget
from feint.errors import FeintError, make_unknown_name_error, wrap_read_errors

Options = dict[str, Any]
AsList = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Names = Annotated[list[str], AsList]
Surrogates = Annotated[list[Names], AsList]
"""Each is a model's name, or a list of names that make an ensemble."""


class MethodSpec(Config):
    """One [[attacks]] or [[universal]] table. Its other keys are the method's options."""

    display_name = "method"

    method: str
    """A registered name, or "package.module:Class"."""
    name: str | None = None
    """The label in tables; the method by default."""
    surrogates: Surrogates | None = None
    """The models to attack, where a list of names is an ensemble; by default the study's, or all."""
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """Options, each with a list of values. Every combination is a row."""
    options: Options = Field(default_factory=dict)
    """All other keys of the table."""

    @classmethod
    def from_table(cls, table: object) -> "MethodSpec":
        """Parse a TOML table, or a bare method name."""
        if not isinstance(table, dict):
            return table if isinstance(table, MethodSpec) else cls(method=table)
        fields = {key: value for key, value in table.items() if key in cls.model_fields and key != "options"}
        return cls(**fields, options={key: value for key, value in table.items() if key not in fields})

    @property
    def variant_count(self) -> int:
        """The number of points in the sweep."""
        return math.prod(len(values) for values in self.sweep.values())

    def expand_sweep(self) -> list[tuple[str, Options]]:
        """Return a label and options for each point of the sweep."""
        points = [dict(zip(self.sweep, values, strict=True)) for values in product(*self.sweep.values())]
        name = self.name or self.method
        return [(" ".join([name, *(f"{k}={v}" for k, v in point.items())]), self.options | point) for point in points]


MethodSpecs = Annotated[list[Annotated[MethodSpec, BeforeValidator(MethodSpec.from_table)]], AsList]


def _to_model_tables(models: object) -> object:
    return (
        {name: {} for name in models}
        if isinstance(models, list) and all(isinstance(m, str) for m in models)
        else models
    )


class Study(Config):
    """The contents of a study file. Relative paths start from that file."""

    display_name = "study"

    title: str = "Feint study"
    """The report's title."""
    note: str = ""
    """Text below the title."""
    data: Annotated[Options, BeforeValidator(lambda value: {"path": value} if isinstance(value, str) else value)] = (
        Field(default_factory=dict)
    )
    """A path, or a table with `path` and the data options."""
    models: Annotated[dict[str, Options], BeforeValidator(_to_model_tables)] = Field(min_length=1)
    """A list of names, or a table for each name with `load` or with training options."""
    training: Options = Field(default_factory=dict)
    """Options for every model that the study trains."""
    checkpoints: str | None = None
    """A directory of RobustBenchHAR's results; with it, a model that names a `checkpoint` is imported, not trained."""
    surrogates: Surrogates | None = None
    """The models to attack, where a list of names is an ensemble; by default the study's, or all."""
    victims: Names | None = None
    """The models to evaluate; all by default."""
    budgets: Annotated[list[float | str], AsList] = Field(default_factory=list)
    """Bounds on the perturbation in the data's units, as numbers or fractions such as "8/255"."""
    norm: str = "linf"
    """`linf` or `l2`."""
    targeted: bool = False
    """Whether per-sample attacks aim at a random other class, the same for all attacks."""
    samples: int | None = Field(default=None, ge=1)
    """The size of a seeded subset of the test split; all of it by default."""
    seed: int = 0
    """Seeds the samples, the training and every method."""
    checks: bool = True
    """Whether to run the clean-accuracy check."""
    attacks: MethodSpecs = Field(default_factory=list)
    """Per-sample attacks."""
    universal: MethodSpecs = Field(default_factory=list)
    """Universal methods."""
    shared: Options = Field(default_factory=dict)
    """Options for every method that has them."""
    landscapes: list[Options] = Field(default_factory=list)
    """Tables with `model`, landscape options and optionally other `data`."""

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        specs = self.attacks + self.universal
        ensembles = [group for owner in [self, *specs] for group in getattr(owner, "surrogates", None) or []]
        model_names = [name for group in ensembles for name in group] + (self.victims or [])
        for name in model_names + [str(landscape.get("model")) for landscape in self.landscapes]:
            if name not in self.models:
                raise make_unknown_name_error("model", name, self.models)
        if not (specs or self.landscapes) or (specs and not self.budgets) or not all(ensembles):
            raise FeintError("A study needs [[attacks]] or [[universal]] methods and 'budgets', or [[landscapes]].")
        cells = sum(spec.variant_count * len(spec.surrogates or self.surrogates or self.models) for spec in specs)
        limits.check_limit(limits.MAX_STUDY_RECORDS, cells * len(self.budgets) * len(self.models), "cells", "The study")
        self.list_budgets()
        return self

    def list_budgets(self) -> list[Budget]:
        """Return the distinct budgets, in order."""
        return list(dict.fromkeys(make_budget(self.norm, eps) for eps in self.budgets))


def read_study(path: Path, overrides: Mapping[str, Any]) -> Study:
    """Parse and validate a study file.

    Args:
        path: A TOML file.
        overrides: Values that replace those at dotted keys, such as `data.path` or `attacks.0.steps`.

    Raises:
        FeintError: If the file or an override is invalid.
    """
    with wrap_read_errors(path, "a TOML study file"):
        limits.check_limit(limits.MAX_STUDY_BYTES, path.stat().st_size, "bytes", path)
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    if isinstance(table.get("data"), str):
        table["data"] = {"path": table["data"]}
    for key, value in overrides.items():
        *keys, last = key.split(".")
        container: Any = table
        try:
            for part in keys:
                container = container[int(part)] if isinstance(container, list) else container.setdefault(part, {})
            container[int(last) if isinstance(container, list) else last] = value
        except (ValueError, IndexError, AttributeError, TypeError):
            raise FeintError(f"{path} has no key '{key}' to set.") from None
    try:
        return Study(**table)
    except FeintError as error:
        raise FeintError(f"{path}: {error}") from None
