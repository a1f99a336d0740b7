"""Loading and saving models."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn
from torch.export import ExportedProgram

from feint import registry
from feint.core.domain import Domain
from feint.errors import FeintError, summarize_exception, wrap_read_errors
from feint.loading.alignment import adapt_model
from feint.loading.datasets import restore_domain
from feint.loading.robustbenchhar import list_benchmark_classes
from feint.models.base import Predictor
from feint.models.classifier import Classifier
from feint.models.heads import HeadConfig, HeadEnsemble
from feint.models.network import Network
from feint.models.rescaling import RescaledClassifier
from feint.models.victim import as_classifier
from feint.skeleton.domain import require_skeleton_domain
from feint.skeleton.networks.config import NetworkConfig
from feint.skeleton.pipeline import Pipeline
from feint.skeleton.pipeline_model import PipelineClassifier, attach_pipeline
from feint.storage.artifact import Artifact, load_artifact
from feint.storage.discovery import PathLike
from feint.storage.tensors import add_prefix, select_prefix

EXTRAS_PREFIX = "extras."


class MissingDomainError(FeintError):
    """A user's function returned a bare module, which states nothing about its inputs."""


def load_model(reference: PathLike, domain: Domain | None = None) -> Classifier:
    """Load a model, in float32 and evaluation mode.

    Args:
        reference: A model file; "LOADER:NAME" for a registered loader, such as "timm:resnet50"; or
            "package.module:name", which runs that code. The name is a `Classifier`, a `Predictor` or a bare
            `torch.nn.Module`, or a function without arguments that returns one.
        domain: The inputs that the model will get, such as `data.domain`. A bare module needs it. A model that
            states another unit of length converts its inputs, and one that was trained on prepared clips prepares raw
            ones itself.

    Raises:
        FeintError: If the file is not a valid model, or the code fails or returns something else.
    """
    text = str(reference)
    prefix, _, name = text.partition(":")
    if is_loader_reference(text):
        model = _to_classifier(
            _call_builder(partial(registry.MODEL_LOADERS.load_component(prefix), name), text), text, domain
        )
        loader = registry.MODEL_LOADERS[prefix]
        model.entry_module = loader.module_name if loader.distribution else None
    elif is_code_reference(text):
        imported = registry.import_object(text)
        is_builder = isinstance(imported, type) or not isinstance(imported, nn.Module | ExportedProgram | Predictor)
        model = _to_classifier(
            _call_builder(imported, text) if is_builder and callable(imported) else imported, text, domain
        )
        model.entry_module = prefix
    else:
        model = restore_model(load_artifact(Path(text).expanduser(), "model"), text)
    model.reference = text
    return adapt_model(model, domain)


def _call_builder(build: Callable[[], object], reference: str) -> object:
    try:
        return build()
    except FeintError:
        raise
    except Exception as error:  # the user's own code
        raise FeintError(f"{reference} failed with {summarize_exception(error)}") from error


def _to_classifier(model: Any, reference: str, domain: Domain | None) -> Classifier:
    if isinstance(model, ExportedProgram):
        raise FeintError(f"{reference} gave a torch.export program. Return its .module(), with a dynamic batch axis.")
    if not isinstance(model, nn.Module):
        if not hasattr(model, "predict_logits"):
            raise FeintError(
                f"Expected {reference} to give a torch.nn.Module or a Predictor, got a {type(model).__name__}."
            )
        return as_classifier(model)
    if not isinstance(model, Classifier):
        if domain is None:
            raise MissingDomainError(
                f"{reference} gives a bare module. Give it data (--data, or domain=data.domain), or have it return a "
                "feint.Classifier."
            )
        model = Classifier(model, domain)
    for submodule in model.modules():
        submodule.training = False  # an exported module's `eval` raises an error
    return model.float()


def load_self_describing(references: Iterable[str]) -> dict[str, Classifier]:
    """Load those models that state their own domain, and so determine how data must be prepared."""
    models = {}
    for reference in references:
        with suppress(MissingDomainError):
            models[reference] = load_model(reference)
    return models


def is_loader_reference(reference: str) -> bool:
    """Return whether `reference` has the form "LOADER:NAME" for a registered model loader."""
    prefix, colon, _ = reference.partition(":")
    return bool(colon) and prefix in registry.MODEL_LOADERS


def is_code_reference(reference: str) -> bool:
    """Return whether `reference` has the form "package.module:name"."""
    return bool(re.fullmatch(r"[\w.]+:\w+", reference))


def save_model(model: Classifier, path: PathLike) -> None:
    """Write a model that Feint trained or imported to a .safetensors file, atomically.

    Raises:
        FeintError: If the model is a user's own module, or the file cannot be written.
    """
    make_model_artifact(model).save(path)


def make_model_artifact(model: Classifier) -> Artifact:
    """Return the contents of the file that `save_model` writes."""
    if isinstance(getattr(model, "original", None), RescaledClassifier) or isinstance(model, RescaledClassifier):
        raise FeintError("This model converts its inputs' unit of length. Load it without `domain` to save it.")
    if not model.is_builtin:
        raise FeintError("Only Feint's own networks can be saved. Name others as 'package.module:function'.")
    if isinstance(model, PipelineClassifier):
        model = model.with_module(model.original.module, model.original.domain)
    tensors = model.module.state_dict() | add_prefix(EXTRAS_PREFIX, model.extras)
    return Artifact("model", tensors, model.metadata | {"domain": model.domain.model_dump(mode="json")})


def restore_model(file: Artifact, source: object) -> Classifier:
    """Rebuild a model from the contents of its file. Error messages name `source`."""
    with wrap_read_errors(source, "a model"):
        metadata = dict(file.metadata)
        domain = require_skeleton_domain(restore_domain(metadata.pop("domain")), "A registered network")
        network: Network = NetworkConfig(**metadata["source"]).build(domain)
        if metadata["source"]["imported"]:  # files of version 0.3.1 do not name a checkpoint's classes
            metadata.setdefault("class_names", list_benchmark_classes(metadata["source"]["classes"]))
        if "heads" in metadata:
            network = HeadEnsemble(network, HeadConfig(**metadata["heads"]), file.tensors["weights"].clone())
        network.load_state_dict(
            {name: value for name, value in file.tensors.items() if not name.startswith(EXTRAS_PREFIX)}
        )
        model = Classifier(network.eval(), domain, metadata=metadata)
        model.extras = select_prefix(EXTRAS_PREFIX, file.tensors)
        return attach_pipeline(model, Pipeline(**metadata["pipeline"])) if "pipeline" in metadata else model
