"""The catalog of a finished study: which stored files hold each row's result and each trained model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field
from torch import Tensor

from feint.attacks import Noise
from feint.config import Config
from feint.core.budget import format_eps, parse_eps
from feint.errors import FeintError, make_unknown_name_error, wrap_read_errors
from feint.evaluation.attack_file import AttackFile
from feint.loading.perturbations import restore_perturbation
from feint.storage.artifact import Artifact, load_artifact
from feint.storage.streaming import load_chunked, stack_rows
from feint.universal import Perturbation

CATALOG_PATH = Path("tasks", "catalog", "index.json")
StoredFileName = Annotated[str, Field(pattern=r"^\w+\.safetensors$")]


class CatalogRow(Config):
    """One attack or universal method, on one surrogate at one budget."""

    attack: str
    """The row's label in the study's tables."""
    surrogate: str
    """The surrogates' names, joined by "+"."""
    eps: float
    """The bound of the budget."""
    file_names: tuple[StoredFileName, ...]
    """The task results: the shards in order, or the one perturbation. Empty for noise, which is not stored."""
    metadata: dict[str, Any] | None
    """The attack file's metadata, apart from that of the samples. None for a universal method."""

    def format_selection(self) -> str:
        """Return the command's flags that select this row."""
        return f"--attack '{self.attack}' --surrogate '{self.surrogate}' --eps {format_eps(self.eps)}"


class CatalogIndex(Config):
    """The contents of the catalog's index file."""

    rows: tuple[CatalogRow, ...]
    """The rows whose tasks succeeded."""
    samples_file_name: StoredFileName | None
    """The clean samples. None if the study has no per-sample attack."""
    model_file_names: dict[str, StoredFileName]
    """The models that the study trained or imported, by name."""


@dataclass(frozen=True)
class StudyCatalog:
    """Loads the results of the study in `directory`, without its data or its cache."""

    directory: Path
    index: CatalogIndex

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read a study's catalog; raise `FeintError` if it has none."""
        if not (path := directory / CATALOG_PATH).is_file():
            raise FeintError(
                f"{directory} has no {CATALOG_PATH}. If it is a study's output directory, run `feint run` on the study "
                "again, which reuses its finished tasks."
            )
        with wrap_read_errors(path, "a study's catalog"):
            return cls(directory, CatalogIndex.model_validate_json(path.read_bytes()))

    def load_model(self, name: str) -> Artifact:
        """Return the file of a model that the study trained or imported."""
        if name not in self.index.model_file_names:
            raise make_unknown_name_error("trained model", name, self.index.model_file_names)
        return load_artifact((self.directory / CATALOG_PATH).with_name(self.index.model_file_names[name]), "model")

    def select_row(self, attack: str | None, surrogate: str | None, eps: float | str | None) -> CatalogRow:
        """Return the one row that matches every argument that is not None, or raise a `FeintError` with the choices."""
        rows = [
            row
            for row in self.index.rows
            if surrogate in (None, row.surrogate) and (eps is None or math.isclose(row.eps, parse_eps(eps)))
        ]
        matches = [row for row in rows if attack in (None, row.attack)]
        # The labels of a sweep append the swept options to the attack's name.
        matches = matches or [row for row in rows if row.attack.startswith(f"{attack} ")]
        if len(matches) == 1:
            return matches[0]
        choices = [row.format_selection() for row in matches or self.index.rows]
        choices += [] if matches and attack else [f"--model '{name}'" for name in self.index.model_file_names]
        raise FeintError(
            f"The selection matches {len(matches)} results of {self.directory}; expected 1. "
            f"Choose from: {'; '.join(choices) or 'nothing'}."
        )

    def load_result(self, row: CatalogRow) -> AttackFile | Perturbation:
        """Return a row's adversarial samples, which stay on disk, or its universal perturbation."""
        paths = [self.directory / "tasks" / name for name in row.file_names]
        if row.metadata is None:
            perturbation = restore_perturbation(load_artifact(paths[0], "perturbation"), paths[0])
            return replace(perturbation, metadata={**perturbation.metadata, "surrogate": row.surrogate})
        samples_path = (self.directory / CATALOG_PATH).with_name(str(self.index.samples_file_name))
        tensors, metadata = load_chunked(samples_path, "samples")
        file = AttackFile.from_tensors(
            self.directory, tensors | {"adversarial": tensors["clean"]}, metadata | row.metadata
        )

        def read_adversarial_rows() -> Iterator[Tensor]:
            if paths:
                return chain.from_iterable(load_artifact(path, "task").tensors["adversarial"] for path in paths)
            noise = Noise(**file.metadata["options"])
            return chain.from_iterable(noise.add_noise(x, file.domain, file.budget) for x in file.clean.read_chunks())

        return replace(file, adversarial=stack_rows(file.clean.shape, read_adversarial_rows))
