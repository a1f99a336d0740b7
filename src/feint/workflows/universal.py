"""Fitting a universal perturbation, resumably, and scoring it on its surrogate."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import feint
from feint.core.budget import Budget
from feint.core.dataset import Dataset, Split
from feint.errors import FeintError
from feint.evaluation.results import Results
from feint.evaluation.scoring import score_perturbation
from feint.loading.alignment import AlignedModel
from feint.loading.methods import describe_method
from feint.storage.cache import get_cache_directory
from feint.storage.hashing import hash_json
from feint.universal import Perturbation, UniversalAttack
from feint.universal.method import expand_class_ranges
from feint.workflows.inputs import prepare_victims

SCORED_SAMPLE_COUNT = 256


def fit_to_file(
    method: UniversalAttack,
    surrogate: AlignedModel,
    data: Dataset | None,
    budget: Budget,
    output_path: Path,
    *,
    select: bool = False,
    checks: bool = True,
) -> tuple[Perturbation, Results]:
    """Fit a perturbation, save it, and score it on the surrogate. A repeated call resumes.

    Args:
        method: The universal method. Its `target` and `classes` are shared class indices.
        surrogate: The model to fit to.
        data: Fitting reads its training split, and scoring its test split. A data-free method needs none.
        budget: The bound on the perturbation, in the data's units.
        output_path: The perturbation file to write.
        select: Let a data-free method choose its best perturbation on the training split.
        checks: Whether to run the clean-accuracy check.
    """
    needs_data = select or not method.is_data_free
    if needs_data and data is None:
        raise FeintError(f"{type(method).__name__} needs --data.")
    samples = Split.of(surrogate.model.domain.get_input_statistics()[0]) if data is None else data.test or data.train
    victims, models = prepare_victims([surrogate], samples, are_surrogates=True, checks=checks)
    train = data.train if data is not None and needs_data else None
    key = hash_json(
        feint.__version__,
        describe_method(method),
        [surrogate.model.cache_key, surrogate.class_map.model_indices, None if train is None else train.fingerprint],
        [budget.norm, budget.eps, select],
    )
    checkpoint_path = get_cache_directory("fitting") / f"{key}.partial"
    perturbation = fit_perturbation(method, surrogate, train, budget, checkpoint_path, select)
    perturbation = replace(perturbation, metadata={**perturbation.metadata, "surrogate": Path(surrogate.name).name})
    perturbation.save(output_path)
    checkpoint_path.unlink(missing_ok=True)

    notes = [*perturbation.metadata.get("notes", []), *([] if data is None else data.notes)]
    if checks and not samples.is_labeled:
        notes.append(f"The accuracy of {surrogate.name} was not checked, since there are no labeled data.")
    test = None if data is None else data.test.sample(SCORED_SAMPLE_COUNT, method.seed)
    records = score_perturbation(perturbation, test, victims) if test else []
    return perturbation, Results({"models": models, "notes": notes}, records)


def fit_perturbation(
    method: UniversalAttack,
    surrogate: AlignedModel,
    train: Split | None,
    budget: Budget,
    checkpoint_path: Path,
    select: bool = False,
) -> Perturbation:
    """Fit `method`, whose classes and labels are shared indices. The result states the surrogate's own indices."""
    groups = {"target": method.get_target_classes(), "classes": method.get_source_classes()}
    method = method.replace(**{name: surrogate.class_map.translate(group) for name, group in groups.items() if group})
    train = None if train is None else surrogate.relabel(train)
    fitted = method.fit(surrogate.model, train, budget, selection=train if select else None, resume=checkpoint_path)
    return replace(fitted, metadata={**fitted.metadata, "class_names": surrogate.list_class_names()})


def resolve_class_groups(options: Mapping[str, Any], resolve_class: Callable[[str], int]) -> dict[str, Any]:
    """Return `options` with `target` and `classes`, such as "wave" or "3,151-268", as shared class indices."""
    resolved = dict(options)
    for name in options.keys() & {"target", "classes"}:
        group = options[name]
        items = [item.strip() for item in group.split(",") if item.strip()] if isinstance(group, str) else group
        resolved[name] = [resolve_class(str(item)) for item in expand_class_ranges(items)]
    return resolved
