"""Loading models together with their data, and checking them before any work."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from feint.core.dataset import Split
from feint.core.domain import Domain
from feint.evaluation.checks import check_accuracy, find_model_warnings
from feint.evaluation.scoring import Victim
from feint.loading.alignment import AlignedModel, Alignment, align_dataset
from feint.loading.datasets import read_dataset
from feint.loading.models import load_model, load_self_describing
from feint.models.inference import check_surrogate
from feint.models.victim import make_victim, move_to_default_device
from feint.storage.discovery import PathLike


def load_models_and_data(
    references: Sequence[str],
    data_path: PathLike,
    data_options: Mapping[str, Any],
    *,
    like: Domain | None = None,
    needs_labels: bool = True,
) -> Alignment:
    """Load models, and data prepared as the first of them expects, or raw clips if any model has a pipeline.

    A bare module takes its domain from the data.

    Args:
        references: What `load_model` takes, one for each model.
        data_path: The data set.
        data_options: The options of `load_dataset`.
        like: Prepare the data for this domain in place of the first model's.
        needs_labels: If False, data that share no class with the models are treated as unlabeled.
    """
    loaded = load_self_describing(references)
    data = read_dataset(data_path, like=like or list(loaded.values()), **data_options)
    models = {name: loaded[name] if name in loaded else load_model(name, data.domain) for name in references}
    return align_dataset(models, data, needs_labels)


def prepare_victim(aligned: AlignedModel) -> Victim:
    """Return a model that a command has loaded as a victim, on the default device if it runs there."""
    return Victim(aligned, make_victim(move_to_default_device(aligned.model)))


def check_model(victim: Victim, samples: Split, *, is_surrogate: bool, checks: bool) -> list[str]:
    """Run the clean-accuracy check, and return the model's warnings, each to follow its name.

    Args:
        victim: The model.
        samples: Clean samples, labeled with the shared class indices.
        is_surrogate: Whether it is attacked. Its gradient is then checked, and accuracy near chance is an error.
        checks: If False, the accuracy is not checked.
    """
    aligned, model = victim.aligned, victim.inference_model
    if is_surrogate:
        check_surrogate(aligned.model)
    warnings = check_accuracy(model, aligned.name, aligned.relabel(samples), is_surrogate) if checks else []
    return warnings + find_model_warnings(model, samples, is_surrogate)


def prepare_victims(
    models: Iterable[AlignedModel], samples: Split, *, are_surrogates: bool = False, checks: bool
) -> tuple[list[Victim], dict[str, dict[str, Any]]]:
    """Prepare and check every model; return the victims, and the "models" entry of `Results.metadata`."""
    victims = [prepare_victim(aligned) for aligned in models]
    warnings = [check_model(victim, samples, is_surrogate=are_surrogates, checks=checks) for victim in victims]
    return victims, {victim.aligned.name: {"quirks": texts} for victim, texts in zip(victims, warnings, strict=True)}
