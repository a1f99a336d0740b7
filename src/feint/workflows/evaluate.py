"""Evaluating victims: on tensors, on an attack file, or under a universal perturbation."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from feint.core.budget import Budget
from feint.core.dataset import Split
from feint.core.domain import Domain
from feint.errors import FeintError
from feint.evaluation.attack_file import AttackFile
from feint.evaluation.metrics import Predictions, make_target_table
from feint.evaluation.proportion import Proportion
from feint.evaluation.results import Results
from feint.evaluation.scoring import BATCH_SIZE, make_control, predict_variants, score_attack_file, score_perturbation
from feint.loading.alignment import Alignment, DataDescription, align_models
from feint.loading.classes import ClassMap, is_numbering
from feint.loading.models import load_model
from feint.loading.perturbations import PUBLISHED_SUFFIXES, load_perturbation
from feint.models.base import Predictor
from feint.models.classifier import Classifier
from feint.models.inference import InferenceModel
from feint.models.victim import make_victim
from feint.universal import Perturbation
from feint.workflows.inputs import load_models_and_data, prepare_victims


def evaluate(
    victim: Predictor | InferenceModel,
    clean: Tensor,
    perturbed: Tensor,
    labels: Tensor,
    budget: Budget,
    target: Tensor | Sequence[int] | int | None = None,
    *,
    include_training_samples: bool = False,
) -> Predictions:
    """Evaluate a victim on adversarial examples, in float32, beside random noise of the same budget.

    Args:
        victim: A `Classifier` or any `Predictor`. It is only run forward, and is not modified.
        clean: Inputs of shape (N, *domain.shape).
        perturbed: Their adversarial examples, of the same shape.
        labels: The true classes, of shape (N,).
        budget: The bound that every perturbation must satisfy.
        target: For a targeted attack: a class, a list of classes, or a tensor with one class for each sample.
        include_training_samples: Whether to score samples that the victim was trained on. By default they are left
            out, with a warning.

    Returns:
        The predictions. `.success` is the attack success rate, and `.control.success` that of noise.

    Raises:
        FeintError: If the shapes disagree, or a perturbation exceeds `budget` or changes padding or an auxiliary
            channel.
    """
    model = make_victim(victim)
    for x in (clean, perturbed):
        model.domain.check_inputs(x)
    if clean.shape != perturbed.shape or len(labels) != len(clean) or not len(clean):
        raise FeintError(
            "Expected clean and perturbed inputs of one shape, with a label for each of at least one sample; got "
            f"{tuple(clean.shape)}, {tuple(perturbed.shape)} and {len(labels)} labels."
        )
    pairs = list(zip(clean.split(BATCH_SIZE), perturbed.split(BATCH_SIZE), strict=True))
    for x, adversarial in pairs:
        budget.check_perturbation(adversarial.double() - x, "The attack")
        model.domain.check_fixed_elements(x, adversarial, "The attack")
    control, targets = make_control(model.domain, pairs), make_target_table(target, len(clean))
    ((classes, is_training_sample),) = predict_variants([model], pairs, len(clean), control, model.domain, budget)
    predictions = Predictions(torch.as_tensor(labels).cpu(), classes[0], classes[1], classes[2], targets)
    if count := int(predictions.is_non_finite.sum()):
        warnings.warn(f"{count} samples have NaN or infinite logits, and do not count as successes.", stacklevel=2)
    if include_training_samples or not is_training_sample.any():
        return predictions
    warnings.warn(f"{int(is_training_sample.sum())} of the victim's training samples are left out.", stacklevel=2)
    return predictions[~is_training_sample]


def measure_accuracy(model: Classifier, samples: Split) -> Proportion:
    """Return a model's clean accuracy on those of `samples` that it was not trained on."""
    is_training_sample = samples.map_batches(model.find_training_samples, 256).bool()
    return Proportion.from_mask(samples.map_batches(make_victim(model).predict, 256) == samples.y, ~is_training_sample)


def evaluate_attack_file(file: AttackFile, references: Sequence[str], *, checks: bool = True) -> Results:
    """Evaluate the models that `references` name on the samples of an attack file."""
    loaded = {name: load_model(name, file.domain) for name in references}
    description = DataDescription(**file.metadata.get("data", {}))
    aligned = align_models(loaded, file.domain, description, file.metadata.get("class_names", [])).values()
    for model in aligned:
        model.check_classes(() if file.targets is None else file.targets.unique().tolist())
    victims, models = prepare_victims(aligned, file.read_first_samples(), checks=checks)
    return Results({"models": models, "notes": []}, score_attack_file(file, victims))


def evaluate_perturbation_file(
    path: Path,
    references: Sequence[str],
    data_path: Path,
    data_options: Mapping[str, Any],
    *,
    sample_count: int | None = None,
    target: int | None = None,
    channel_order: Literal["rgb", "bgr"] | None = None,
    seed: int = 0,
    checks: bool = True,
) -> Results:
    """Score a universal perturbation on a data set's test split.

    Args:
        path: A file of `feint universal`, or a published array.
        references: What `load_model` takes, one for each victim.
        data_path: The data set.
        data_options: The options of `load_dataset`.
        sample_count: The size of a seeded subset of the test split; all of it by default.
        target: The class that a published perturbation aims at.
        channel_order: "rgb" or "bgr", for a published image perturbation.
        seed: Chooses the subset.
        checks: Whether to run the clean-accuracy check.
    """
    if channel_order is not None and path.suffix.lower() not in PUBLISHED_SUFFIXES:
        raise FeintError(f"{path} is a Feint file, which is always RGB. Leave out --channel-order.")
    inputs = load_models_and_data(references, data_path, data_options, needs_labels=False)
    perturbation = load_perturbation(path, inputs.data.domain, channel_order or "rgb")
    if perturbation.domain.shape != inputs.data.domain.shape and perturbation.domain.accepts_shape(
        inputs.data.domain.shape
    ):
        # The perturbation is added at its own resolution, and each victim resizes the result.
        inputs = load_models_and_data(references, data_path, data_options, like=perturbation.domain, needs_labels=False)
    data = inputs.data
    perturbation = _translate_classes(_convert_unit(perturbation, data.domain, path), inputs, path)
    if target is not None:
        perturbation = replace(
            perturbation, metadata={**perturbation.metadata, "target": [inputs.resolve_class(target)]}
        )
    for victim in inputs.models.values():
        victim.check_classes(perturbation.metadata.get("target", ()))
    samples = data.test.sample(sample_count, seed)
    if not len(samples):
        raise FeintError(f"{data_path} has no test split.")
    victims, models = prepare_victims(inputs.models.values(), data.test, checks=checks)
    records = score_perturbation(perturbation, samples, victims)
    if not records:
        raise FeintError(f"The test split of {data_path} holds no input that {path} was not fitted to.")
    return Results({"models": models, "notes": [*perturbation.metadata.get("notes", []), *data.notes]}, records)


def _convert_unit(perturbation: Perturbation, domain: Domain, path: Path) -> Perturbation:
    if reason := perturbation.domain.describe_mismatch(domain):
        raise FeintError(f"{path} does not fit the data: {reason}.")
    factor = domain.get_unit_factor(perturbation.domain)
    if math.isclose(factor, 1, rel_tol=1e-4):
        return perturbation
    if perturbation.parameterization.config.kind != "direct":
        raise FeintError(f"{path} is a generator whose unit is {factor:g} times the data's. Convert the data.")
    budget = type(perturbation.budget)(float(f"{factor * perturbation.budget.eps:.10g}"))
    delta = budget.project_perturbation(factor * perturbation.delta[None])[0]
    return Perturbation.from_delta(delta, domain, budget, perturbation.metadata, fitted_to=perturbation.fitted_to)


def _translate_classes(perturbation: Perturbation, inputs: Alignment, path: Path) -> Perturbation:
    """Express the file's target and source classes, which are its surrogate's indices, in the victims' numbering."""
    file_names, shared_names = perturbation.metadata.get("class_names", []), inputs.data.class_names
    if is_numbering(file_names) or is_numbering(shared_names):
        return perturbation
    class_map = ClassMap.from_names(f"{path} does not fit: {next(iter(inputs.models))}", file_names, shared_names)
    groups = {name: class_map.translate(perturbation.metadata.get(name, ())) for name in ("target", "classes")}
    return replace(perturbation, metadata={**perturbation.metadata, **groups})
