"""Pretrained timm models, with their input normalization included."""

import difflib
from typing import Any

import timm

from feint.errors import FeintError, summarize_exception
from feint.image.domain import ImageDomain
from feint.image.imagenet import load_imagenet_classes
from feint.image.normalization import NormalizedModel
from feint.models.classifier import Classifier

LARGEST_EMBEDDING = 4096  # timm lists the projection width of a CLIP model as its number of classes


def load_timm(name: str) -> Classifier:
    """Load a pretrained timm classifier, with its normalization inside and its outputs named.

    Raises:
        FeintError: If timm lacks the model or its weights, or the model returns features or embeddings.
    """
    try:
        config = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # a known architecture with an unknown tag
        config = None
    if config is None:
        nearest = difflib.get_close_matches(name, timm.list_pretrained(), n=1)
        raise FeintError(f"timm has no model '{name}'." + (f" Did you mean '{nearest[0]}'?" if nearest else ""))
    class_names = _list_class_names(name, config.num_classes)  # before the download
    try:
        model: Any = timm.create_model(name, pretrained=True)
    except Exception as error:  # the hub's client raises many kinds
        raise FeintError(f"Cannot get the weights of timm:{name}: {summarize_exception(error)}") from error
    if model.num_classes != config.num_classes:
        class_names = _list_class_names(name, model.num_classes)
    inputs = timm.data.resolve_model_data_config(model)
    module = NormalizedModel(model, inputs["mean"], inputs["std"]).eval()
    domain = ImageDomain(size=inputs["input_size"][-1])
    return Classifier(module, domain, class_names=class_names, metadata={"source": f"timm:{name}"}, input_layout=None)


def _list_class_names(name: str, output_count: int) -> list[str]:
    """Name ImageNet-1k's classes in words and those of larger subsets by synset; both match synset directories."""
    subset = timm.data.infer_imagenet_subset({"num_classes": output_count})
    if subset == "imagenet-1k":
        return load_imagenet_classes()[1]
    if subset is not None:
        return list(timm.data.ImageNetInfo(subset).label_names())
    if output_count <= LARGEST_EMBEDDING:
        outputs = f"an embedding of {output_count} values" if output_count else "features"
        raise FeintError(f"timm:{name} has no classifier head: it returns {outputs}. Choose one fine-tuned on in1k.")
    return []
