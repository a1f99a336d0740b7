"""The results of a study or a command: all that tables and reports need, in one file."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Literal, Self, TypeVar

from torch import Tensor

from feint.core.budget import format_eps
from feint.evaluation.metrics import Predictions
from feint.evaluation.proportion import Proportion
from feint.storage.artifact import Artifact
from feint.storage.tensors import add_prefix, select_prefix

Family = Literal["attack", "universal", "input-dependent"]
Relation = Literal["white-box", "shared", "black-box", "unknown"]
NO_SURROGATE = "none"
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class ResultRecord:
    """One attack, made on one surrogate at one budget, and evaluated on one victim.

    Attributes:
        group: "all", or for a class-wise method its source classes ("chosen") or the others ("spared").
        metadata: Further columns: cost, distortion and options.
        predictions: None if a task failed.
        error: The message of that failure.
    """

    family: Family
    attack: str
    surrogate: str
    victim: str
    relation: Relation
    norm: str
    eps: float
    group: str = "all"
    metadata: dict[str, Any] = field(default_factory=dict)
    predictions: Predictions | None = None
    error: str | None = None

    @property
    def budget(self) -> str:
        """The norm and the bound, as text."""
        return f"{self.norm} {format_eps(self.eps)}"

    @property
    def primary_metric(self) -> Proportion:
        """The success rate of a per-sample attack, or the fooling rate of a universal one."""
        return self._compute_metric(self.predictions)

    @property
    def control(self) -> Proportion:
        """The primary metric of random noise."""
        return self._compute_metric(None if self.predictions is None else self.predictions.control)

    @property
    def is_targeted(self) -> bool:
        """Whether the attack has target classes."""
        return self.predictions is not None and self.predictions.targets is not None

    def with_predictions(
        self,
        predictions: Predictions,
        is_training_sample: Tensor,
        source_classes: Sequence[int],
        metadata: dict[str, Any],
    ) -> list[Self]:
        """Return one record for each group of classes, without the victim's training samples."""
        if count := int(is_training_sample.sum()):
            predictions, metadata = predictions[~is_training_sample], metadata | {"left_out_as_training": count}
        groups = predictions.split_groups(source_classes)
        return [replace(self, group=name, metadata=metadata, predictions=group) for name, group in groups.items()]

    def to_row(self) -> dict[str, Any]:
        """Flatten the record for a CSV file or JSON. Rates are fractions of 1, and None where undefined."""
        names = ("family", "attack", "surrogate", "victim", "relation", "norm", "eps", "group")
        row = {name: getattr(self, name) for name in names} | {"status": "ok" if self.error is None else "failed"}
        if self.predictions is not None:
            row |= _make_rate_columns(self.predictions)
        return row | self.metadata | {"error": self.error}

    def _compute_metric(self, predictions: Predictions | None) -> Proportion:
        if predictions is None:
            return Proportion(0, 0)
        return predictions.success if self.family == "attack" else predictions.fooling_rate


def _make_rate_columns(predictions: Predictions) -> dict[str, Any]:
    success, raw_success, control = predictions.success, predictions.raw_success, predictions.control
    columns = {
        "targeted": predictions.targets is not None,
        "samples": len(predictions.clean),
        "n": success.sample_count,
        "successes": success.success_count,
        **_make_interval_columns("success", success),
        "noise_success": control.success.value,
        "raw_success": raw_success.value,
        "clean_error": predictions.clean_error.value,
        "changed": predictions.ntfr.success_count,
        "clean_right": int((predictions.clean == predictions.labels).sum()),
        "still_right": int((predictions.perturbed == predictions.labels).sum()),
        **_make_interval_columns("ntfr", predictions.ntfr),
        "noise_ntfr": control.ntfr.value,
    }
    if predictions.targets is not None:
        columns |= {"tfr_n": raw_success.sample_count, "reached": raw_success.success_count}
        columns |= _make_interval_columns("tfr", raw_success) | {"noise_tfr": control.raw_success.value}
    if count := int(predictions.is_non_finite.sum()):
        columns["non_finite"] = count
    return columns


def _make_interval_columns(name: str, rate: Proportion) -> dict[str, float | None]:
    low, high = rate.interval if rate.sample_count else (None, None)
    return {name: rate.value, f"{name}_low": low, f"{name}_high": high}


@dataclass(frozen=True)
class FigureData:
    """Tensors to draw: a clean sample with its adversarial example, a perturbation, or a loss surface."""

    kind: Literal["example", "perturbation", "landscape"]
    metadata: dict[str, Any]
    tensors: dict[str, Tensor]


@dataclass(frozen=True)
class Results:
    """Records and figures, with `metadata`: the title, notes, data, domain, models and provenance.

    The keys "about", "cells", "facts" and "exhibits" of the stored form are those of format version 1.
    """

    metadata: dict[str, Any]
    records: list[ResultRecord]
    figure_data: list[FigureData] = field(default_factory=list)

    @property
    def failures(self) -> list[str]:
        """One message for each failed row or landscape."""
        failed = [f"{r.attack} on {r.surrogate} at {r.budget}: {r.error}" for r in self.records if r.error is not None]
        return list(dict.fromkeys(failed + self.metadata.get("failures", [])))

    def to_artifact(self) -> Artifact:
        """Return the contents of results.safetensors."""
        tensors, serialized_records = dict[str, Tensor](), []
        for index, record in enumerate(self.records):
            fields = dict(vars(record))
            predictions, fields["facts"] = fields.pop("predictions"), fields.pop("metadata")
            columns = {} if predictions is None else vars(predictions)
            tensors |= add_prefix(f"cell{index}.", {name: x for name, x in columns.items() if x is not None})
            serialized_records.append(fields)
        for index, figure in enumerate(self.figure_data):
            tensors |= add_prefix(f"exhibit{index}.", figure.tensors)
        figures = [[figure.kind, figure.metadata] for figure in self.figure_data]
        return Artifact("study", tensors, {"about": self.metadata, "cells": serialized_records, "exhibits": figures})

    @classmethod
    def from_artifact(cls, file: Artifact) -> Self:
        """Rebuild results from the contents of results.safetensors."""
        records = []
        for index, fields in enumerate(map(dict, file.metadata["cells"])):
            keys = {name: f"cell{index}.{name}" for name in Predictions.__dataclass_fields__}
            columns = {name: file.tensors[key] for name, key in keys.items() if key in file.tensors}
            fields["metadata"], fields["predictions"] = fields.pop("facts"), Predictions(**columns) if columns else None
            records.append(ResultRecord(**fields))
        figure_data = [
            FigureData(kind, metadata, select_prefix(f"exhibit{index}.", file.tensors))
            for index, (kind, metadata) in enumerate(file.metadata["exhibits"])
        ]
        return cls(file.metadata["about"], records, figure_data)


def group_records(records: Iterable[ResultRecord], key: Callable[[ResultRecord], K]) -> dict[K, list[ResultRecord]]:
    """Group records by `key`, in the order in which each key first appears."""
    groups: dict[K, list[ResultRecord]] = {}
    for record in records:
        groups.setdefault(key(record), []).append(record)
    return groups


def compute_black_box_mean(records: Iterable[ResultRecord], of_control: bool = False) -> float | None:
    """Average the primary metric, or the noise control's, over the black-box victims; None if any is undefined."""
    rates = [r.control if of_control else r.primary_metric for r in records if r.relation == "black-box"]
    return fmean(rate.value or 0 for rate in rates) if rates and all(rate.sample_count for rate in rates) else None


def get_relation(
    surrogate_fingerprints: list[str],
    surrogate_weight_hashes: Iterable[str],
    victim_fingerprint: str,
    victim_weight_hashes: Iterable[str],
) -> Relation:
    """Return "white-box" if the victim is a surrogate, "shared" if it holds any of their weights, or "black-box"."""
    if victim_fingerprint in surrogate_fingerprints:
        return "white-box"
    return "shared" if set(surrogate_weight_hashes) & set(victim_weight_hashes) else "black-box"


def round_pass_count(count: float) -> float:
    """Round a mean number of gradient passes for display; an integer stays one."""
    return int(count) if count == int(count) else round(count, 2)
