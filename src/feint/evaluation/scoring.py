"""Scoring perturbed inputs on victims, a batch at a time, beside a random-noise control."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from feint.attacks import Noise
from feint.core.budget import Budget
from feint.core.dataset import Split
from feint.core.domain import Domain
from feint.evaluation.attack_file import AttackFile
from feint.evaluation.distortion import DistortionMeter
from feint.evaluation.metrics import Predictions, make_target_table
from feint.evaluation.results import Family, Relation, ResultRecord, get_relation
from feint.loading.alignment import AlignedModel
from feint.models.inference import InferenceModel
from feint.runtime.rng import hash_samples
from feint.universal import Perturbation

BATCH_SIZE = 64
Pairs = Iterable[tuple[Tensor, Tensor]]
"""Batches of clean inputs, each with its perturbed version."""


@dataclass(frozen=True)
class Victim:
    """A model that is aligned with the data, and the float32 inference model that predicts for it."""

    aligned: AlignedModel
    inference_model: InferenceModel


def make_control(domain: Domain, pairs: Pairs) -> Noise:
    """Return random noise that may change the same kinds of entry as the attack changed in `pairs`."""
    perturb_absent = perturb_pinned = False
    for clean, perturbed in pairs:
        is_changed = perturbed != clean
        perturb_absent |= bool((is_changed & ~domain.get_perturbation_mask(clean, include_pinned=True)).any())
        perturb_pinned |= bool((is_changed & ~domain.get_perturbation_mask(clean, include_absent=True)).any())
    return Noise(perturb_absent=perturb_absent, perturb_pinned=perturb_pinned)


def predict_variants(
    models: Sequence[InferenceModel], pairs: Pairs, max_count: int, control: Noise, domain: Domain, budget: Budget
) -> list[tuple[Tensor, Tensor]]:
    """Stream `pairs`, of at most `max_count` samples in all, once past every model.

    Returns:
        For each model, its (3, N) predictions on the clean, perturbed and noisy inputs, and the (N,) mask of the
        samples that it was trained on.
    """
    classes = torch.empty(len(models), 3, max_count, dtype=torch.long)
    is_training_sample, count = torch.empty(len(models), max_count, dtype=torch.bool), 0
    for clean, perturbed in pairs:
        indices, noisy = slice(count, count + len(clean)), control.add_noise(clean, domain, budget)
        for model_index, model in enumerate(models):
            classes[model_index, :, indices] = torch.stack([model.predict(x).cpu() for x in (clean, perturbed, noisy)])
            is_training_sample[model_index, indices] = model.classifier.find_training_samples(clean)
        count += len(clean)
    return list(zip(classes[..., :count], is_training_sample[:, :count], strict=True))


def score_attack_file(file: AttackFile, victims: Sequence[Victim]) -> list[ResultRecord]:
    """Score saved adversarial examples on every victim.

    Raises:
        FeintError: If an example exceeds the budget that the file states, or changes padding or an auxiliary channel.
    """
    domain, budget, count = file.domain, file.budget, len(file.labels)
    meter = DistortionMeter(domain)

    def iterate_checked_pairs() -> Iterator[tuple[Tensor, Tensor]]:
        for clean, adversarial in file.iterate_pairs():
            budget.check_perturbation(adversarial.double() - clean, file.path)
            domain.check_fixed_elements(clean, adversarial, file.path)
            meter.add_batch(clean, adversarial)
            yield clean, adversarial

    control, models = make_control(domain, iterate_checked_pairs()), [victim.inference_model for victim in victims]
    outputs = predict_variants(models, file.iterate_pairs(), count, control, domain, budget)
    targets = make_target_table(file.targets, count)
    return _make_records("attack", file.metadata, budget, victims, outputs, file.labels, targets, meter.compute_means())


def score_perturbation(perturbation: Perturbation, data: Split, victims: Sequence[Victim]) -> list[ResultRecord]:
    """Score a universal perturbation on every victim, leaving out the inputs that it was fitted to.

    Returns:
        The records, or an empty list if it was fitted to every input.
    """
    metadata, budget, domain = perturbation.metadata, perturbation.budget, perturbation.domain
    is_scored, meter = torch.zeros(len(data), dtype=torch.bool), DistortionMeter(domain)

    def iterate_held_out_pairs() -> Iterator[tuple[Tensor, Tensor]]:
        for indices, (x, _) in zip(torch.arange(len(data)).split(BATCH_SIZE), data.batches(BATCH_SIZE), strict=False):
            is_held_out = ~torch.isin(torch.tensor(hash_samples(x)), perturbation.fitted_to)
            if is_held_out.any():
                is_scored[indices[is_held_out]], pair = True, (x[is_held_out], perturbation(x[is_held_out]))
                meter.add_batch(*pair)
                yield pair

    models = [victim.inference_model for victim in victims]
    outputs = predict_variants(models, iterate_held_out_pairs(), len(data), Noise(), domain, budget)
    labels = data.y[is_scored]
    if not len(labels):
        return []
    columns = meter.compute_means() | {"left_out_as_fitted": len(data) - len(labels)}
    family: Family = "input-dependent" if perturbation.parameterization.config.reads_input else "universal"
    targets = make_target_table(metadata.get("target"), len(labels))
    return _make_records(family, metadata, budget, victims, outputs, labels, targets, columns)


def _make_records(
    family: Family,
    file_metadata: Mapping[str, Any],
    budget: Budget,
    victims: Sequence[Victim],
    outputs: list[tuple[Tensor, Tensor]],
    labels: Tensor,
    targets: Tensor | None,
    columns: dict[str, Any],
) -> list[ResultRecord]:
    cost = {key: file_metadata[key] for key in ("gradient_passes", "without_gradient") if key in file_metadata}
    method, surrogate, records = file_metadata["method"], file_metadata.get("surrogate", "unknown"), []
    for victim, (classes, is_training_sample) in zip(victims, outputs, strict=True):
        model, class_map = victim.aligned.model, victim.aligned.class_map
        relation: Relation = "unknown"
        if "white_box" in file_metadata:
            fingerprints, weight_hashes = file_metadata["white_box"], file_metadata["surrogates"]
            relation = get_relation(fingerprints, weight_hashes, model.fingerprint, model.weight_hashes)
        clean, perturbed, noisy = class_map.from_model(classes)
        record = ResultRecord(family, method, surrogate, victim.aligned.name, relation, budget.norm, budget.eps)
        predictions, source_classes = (
            Predictions(labels, clean, perturbed, noisy, targets),
            file_metadata.get("classes", ()),
        )
        records += record.with_predictions(predictions, is_training_sample, source_classes, cost | columns)
    return records
