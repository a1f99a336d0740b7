"""Pretrained torchvision classifiers, with their input normalization included."""

from torchvision import models

from feint.errors import FeintError, make_unknown_name_error, summarize_exception
from feint.image.domain import ImageDomain
from feint.image.imagenet import load_imagenet_classes
from feint.image.normalization import NormalizedModel
from feint.models.classifier import Classifier


def load_torchvision(name: str) -> Classifier:
    """Load an ImageNet classifier, named as "resnet50" for its default weights or as "resnet50.IMAGENET1K_V1".

    Raises:
        FeintError: If torchvision has no such classifier or weights, or the weights cannot be downloaded or read.
    """
    architecture, _, tag = name.lower().partition(".")
    if architecture not in (architectures := models.list_models(module=models)):
        raise make_unknown_name_error("torchvision classifier", architecture, architectures)
    choices = models.get_model_weights(architecture).__members__
    if (weights := choices.get(tag.upper() or "DEFAULT")) is None:
        raise make_unknown_name_error(f"weights of torchvision:{architecture},", tag, choices)
    try:
        # The builder unpickles the file without restriction, so first verify that it holds only tensors.
        weights.get_state_dict(check_hash=True, weights_only=True, map_location="cpu")
        model = models.get_model(architecture, weights=weights)
    except Exception as error:  # downloading and unpickling raise many kinds
        raise FeintError(f"Cannot get the weights of torchvision:{name}: {summarize_exception(error)}") from error
    transform = weights.transforms()
    return Classifier(
        NormalizedModel(model, transform.mean, transform.std).eval(),
        ImageDomain(size=transform.crop_size[0]),
        class_names=load_imagenet_classes()[1],
        metadata={"source": f"torchvision:{architecture}.{weights.name}"},
        input_layout=None,
    )
