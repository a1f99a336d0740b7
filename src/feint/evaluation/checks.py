"""Checks of a model before any attack: whether it fits the data, and whether its rates would mislead."""

import torch
from torch import Tensor

from feint.core.criterion import NO_PREDICTION
from feint.core.dataset import Split
from feint.errors import FeintError
from feint.evaluation.import_checks import find_preprocessing_mismatch
from feint.evaluation.proportion import Proportion
from feint.loading.checkpoints_options import suggest_other_source
from feint.models.inference import InferenceModel, compute_input_gradient
from feint.runtime.rng import make_generator

CHECK_SAMPLE_COUNT = 64
MIN_ACCURACY_FRACTION = 0.5  # of the way from chance to the expected accuracy
DEFAULT_ACCURACY_FRACTION = 0.6  # from chance to 1: the expected accuracy of a model that records none
PROBE_ENTRY_COUNT = 16


def check_accuracy(model: InferenceModel, name: str, data: Split, strict: bool = True) -> list[str]:
    """Check a model's accuracy on clean samples.

    Args:
        model: A float32 inference model.
        name: What messages call it.
        data: Samples labeled with the model's own class indices.
        strict: Whether accuracy near chance is an error even if no cause is found.

    Returns:
        A warning, to follow the model's name, if it is inaccurate but no error is raised.

    Raises:
        FeintError: If the model is near chance. The message names the likely cause.
    """
    classifier, samples = model.classifier, data.sample(CHECK_SAMPLE_COUNT)
    if not len(samples):
        return []
    if not samples.is_labeled:
        mismatch = find_preprocessing_mismatch(classifier, samples.x)
        return [mismatch.advice] if mismatch else []
    x, y = samples.x, samples.y
    if not (is_training_sample := classifier.find_training_samples(x)).all():
        x, y = x[~is_training_sample], y[~is_training_sample]
    predictions = model.predict(x)
    if bool((predictions == NO_PREDICTION).all()):
        raise FeintError(f"{name} returns NaN or infinite logits for all of {len(x)} clean samples.")
    accuracy, chance = Proportion.from_mask(predictions == y), 1 / classifier.class_count
    default_accuracy = chance + DEFAULT_ACCURACY_FRACTION * (1 - chance)
    expected = classifier.metadata.get("validation_accuracy", default_accuracy)
    is_low = expected > chance + 0.15 and accuracy.interval[1] < chance + MIN_ACCURACY_FRACTION * (expected - chance)
    max_label = int(data.labels.max())
    score = f"gets {accuracy.success_count} of {accuracy.sample_count} clean samples right"
    value = accuracy.value or 0
    is_weak = is_low or value < chance + MIN_ACCURACY_FRACTION * (default_accuracy - chance)
    mismatch = find_preprocessing_mismatch(classifier, x, y, predictions, is_inaccurate=is_weak)
    if mismatch and is_weak and mismatch.is_significant:
        raise FeintError(f"{name} {score}. It {mismatch.advice}.")
    if is_low or max_label >= classifier.class_count:
        cause, corrected = _find_likely_cause(model, x, y, predictions)
        if corrected.interval[0] > accuracy.interval[1]:
            raise FeintError(f"{name} {score}. Probably {cause}: allowing for that, it gets {corrected.success_count}.")
    if max_label >= classifier.class_count:
        raise FeintError(
            f"{name} has classes 0 to {classifier.class_count - 1}, but the labels reach {max_label}. "
            "Do they count from 1?"
        )
    advice = mismatch.advice if mismatch else suggest_other_source(classifier) if is_weak else None
    suffix = f". It {advice}" if advice else ""
    if is_low and strict:
        raise FeintError(
            f"{name} {score}. Check that it is trained, and that the joint or channel order, the axis order "
            "(--input-layout), the class numbers and the preparation are those that it was trained with. "
            f"To continue regardless, pass --no-checks{suffix}."
        )
    if is_weak:
        return [f"{score}, where chance is {chance:.1%}: it may be untrained, or not fit the data{suffix}"]
    if advice:
        return [advice]
    return [f"{score}, so it is a weak surrogate"] if strict and value < 0.5 else []


def _find_likely_cause(model: InferenceModel, x: Tensor, y: Tensor, predictions: Tensor) -> tuple[str, Proportion]:
    """Return the common mistake whose correction gives the highest accuracy, and that accuracy."""
    is_correct_by_cause = {
        "the labels count from 1, where the model's classes count from 0": predictions == y - 1,
        "the model has an extra first output, as with 1,001 ImageNet classes": predictions == y + 1,
    } | {
        cause: model.predict(model.domain.scale_inputs(x, factor)) == y
        for cause, factor in model.domain.list_unit_mismatches().items()
    }
    cause = max(is_correct_by_cause, key=lambda cause: int(is_correct_by_cause[cause].sum()))
    return cause, Proportion.from_mask(is_correct_by_cause[cause])


def find_model_warnings(model: InferenceModel, samples: Split, is_surrogate: bool = False) -> list[str]:
    """Describe whatever would make attacks on a model look weaker than they are.

    Only a surrogate is differentiated. A victim's rounding is detected from forward passes.

    Returns:
        Phrases to follow the model's name.
    """
    if not model.classifier.has_third_party_code:
        return []
    x, warnings = samples[:4].x.to(model.device), []
    logits = model.predict_logits(x)
    if model.is_stochastic:
        warnings.append("is random, so its predictions are a majority vote, and single gradients of it are noisy")
    if bool((logits >= 0).all()) and torch.allclose(logits.sum(1), torch.ones_like(logits[:, 0]), atol=1e-3):
        warnings.append("returns probabilities, not logits, which flattens gradients; remove its last softmax")
    if torch.equal(logits, model.predict_logits(x / 2)) and torch.equal(logits, model.predict_logits(x.flip(-2) / 3)):
        warnings.append("ignores its input")
    elif _has_zero_gradient(model, x) if is_surrogate else _is_locally_constant(model, x, logits):
        warnings.append("rounds or detaches its input, which masks its gradient")
    if x.shape[1:] != model.domain.shape:
        warnings.append(f"takes {model.domain.shape}, so perturbations are added first and then resized inside it")
    return warnings


@torch.enable_grad()
def _has_zero_gradient(model: InferenceModel, x: Tensor) -> bool:
    x = x.detach().requires_grad_()
    with model.classifier.wrap_errors(x):
        return not compute_input_gradient(model(x.clone()).amax(1), x).any()


def _is_locally_constant(model: InferenceModel, x: Tensor, logits: Tensor) -> bool:
    """Return whether most samples' logits are unchanged by a step that should exceed their rounding 100-fold."""
    entries = torch.randperm(x[0].numel(), generator=make_generator("rounding"))[:PROBE_ENTRY_COUNT]
    direction = torch.zeros(x[0].numel()).index_fill(0, entries, 1).view_as(x[:1]).to(x.device)
    epsilon, large_step = torch.finfo(x.dtype).eps, x.abs().max() / 20
    response = (model.predict_logits(x + large_step * direction) - logits).abs().amax(1).median()
    small_step = large_step * (100 * epsilon * logits.abs().max() / response).clamp_min(100 * epsilon)
    if not small_step < large_step / 10:  # too insensitive to these entries to tell, or not finite
        return False
    is_unchanged = (model.predict_logits(x + small_step * direction) == logits).all(1)
    return bool(is_unchanged.float().mean() >= 0.5)
