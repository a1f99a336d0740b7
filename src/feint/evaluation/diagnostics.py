"""Signs that results would mislead their reader."""

from collections.abc import Iterator

from feint.evaluation.comparisons import PairedComparison
from feint.evaluation.metrics import Predictions
from feint.evaluation.results import NO_SURROGATE, ResultRecord, Results, group_records

MIN_INFORMATIVE_RATE, MAX_INFORMATIVE_RATE = 0.05, 0.95


def find_result_warnings(results: Results) -> list[str]:
    """Return the models' own warnings, then those that follow from the rates, each as a sentence."""
    attacks = [r for r in results.records if r.surrogate != NO_SURROGATE and r.primary_metric.sample_count]
    warnings = [f"{name} {text}." for name, model in results.metadata["models"].items() for text in model["quirks"]]
    warnings += [*_find_unscored_samples(results.records), *_find_weak_victims(results.records)]
    warnings += [*_find_masked_gradients(attacks), *_find_stronger_noise(attacks), *_find_saturated_budgets(attacks)]
    return list(dict.fromkeys(warnings))


def _find_unscored_samples(records: list[ResultRecord]) -> Iterator[str]:
    for victim, group in group_records(records, lambda r: r.victim).items():
        if count := max(record.metadata.get("left_out_as_training", 0) for record in group):
            yield f"{victim} was trained on {count} of the samples, which are left out of its rates."
        variants = [variant for r in group if r.predictions for variant in (r.predictions, r.predictions.control)]
        if count := max((int(variant.is_non_finite.sum()) for variant in variants), default=0):
            yield f"{victim} returns NaN or infinite logits for up to {count} samples, which never count as successes."


def _find_weak_victims(records: list[ResultRecord]) -> Iterator[str]:
    for record in records:
        error = None if record.predictions is None or record.group != "all" else record.predictions.clean_error
        if error is not None and error.success_count > error.sample_count / 2:
            yield (
                f"{record.victim} misclassifies {error.success_count} of {error.sample_count} clean samples, so its "
                "rates rest on few samples."
            )


def _find_masked_gradients(records: list[ResultRecord]) -> Iterator[str]:
    for record in records:
        if count := record.metadata.get("without_gradient"):
            yield f"Masked gradients: {count} samples had no gradient under {record.attack} on {record.surrogate}."
    attacks = [record for record in records if record.family == "attack"]
    for (budget, victim), group in group_records(attacks, lambda r: (r.budget, r.victim)).items():
        if (white_box := _find_strongest_attack(group, "white-box")) is not None:
            baselines = {"noise": white_box.control, "a transfer": _find_strongest_attack(group, "black-box")}
            for name, baseline in baselines.items():
                if baseline is not None and PairedComparison.from_predictions(baseline, white_box).is_first_stronger:
                    yield f"Masked gradients: at {budget}, {name} fools {victim} more than any direct attack."


def _find_strongest_attack(records: list[ResultRecord], relation: str) -> Predictions | None:
    candidates = [record.predictions for record in records if record.relation == relation and record.predictions]
    return max(candidates, key=lambda predictions: predictions.success.success_count, default=None)


def _find_stronger_noise(records: list[ResultRecord]) -> Iterator[str]:
    weaker = [
        record
        for record in records
        if record.group != "spared"
        and record.predictions
        and PairedComparison.from_predictions(record.predictions.control, record.predictions).is_first_stronger
    ]
    for (budget, victim), group in group_records(weaker, lambda r: (r.budget, r.victim)).items():
        names = ", ".join(f"{record.attack} from {record.surrogate}" for record in group)
        yield f"At {budget}, random noise fools {victim} more than {names} (paired test, p < 0.05)."


def _find_saturated_budgets(records: list[ResultRecord]) -> Iterator[str]:
    transfers = [record for record in records if record.relation == "black-box" and record.group != "spared"]
    for budget, group in group_records(transfers, lambda r: r.budget).items():
        rates, start = [record.primary_metric.value or 0 for record in group], f"The budget {budget} is too"
        if max(rates) <= MIN_INFORMATIVE_RATE:
            yield f"{start} small to tell attacks apart: no transfer passes {MIN_INFORMATIVE_RATE:.0%}."
        elif min(rates) >= MAX_INFORMATIVE_RATE:
            yield f"{start} large to tell attacks apart: every transfer passes {MAX_INFORMATIVE_RATE:.0%}."
