"""Running a victim: forward passes only, on the model itself unless Feint built it."""

from contextlib import suppress

import torch
from torch import Tensor, nn

from feint.errors import FeintError
from feint.models.base import Predictor
from feint.models.classifier import Classifier
from feint.models.inference import InferenceModel, optimize_for_inference
from feint.runtime.device import get_default_device, get_module_device


class PredictorClassifier(Classifier):
    """Presents a `Predictor` that is not a PyTorch module as a classifier without gradients."""

    def __init__(self, predictor: Predictor) -> None:
        class_names = getattr(predictor, "class_names", None)
        super().__init__(_PredictorModule(predictor), predictor.domain, class_names=class_names, input_layout=None)
        self.is_differentiable, self._predictor_fingerprint = False, str(predictor.fingerprint)
        if self.class_count != predictor.class_count:
            raise FeintError(
                f"The model's class_count is {predictor.class_count}, but it returns {self.class_count} logits."
            )

    @property
    def fingerprint(self) -> str:
        return self._predictor_fingerprint


class _PredictorModule(nn.Module):
    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predict_logits = predictor.predict_logits

    def forward(self, x: Tensor) -> Tensor:
        return torch.as_tensor(self.predict_logits(x)).to(x.device)


def as_classifier(model: Predictor) -> Classifier:
    """Return `model` if it is a `Classifier`, and otherwise an adapter for it.

    Raises:
        FeintError: If `model` lacks a member of the `Predictor` protocol.
    """
    if isinstance(model, Classifier):
        return model
    if missing := [
        name for name in ("domain", "class_count", "fingerprint", "predict_logits") if not hasattr(model, name)
    ]:
        raise FeintError(
            f"Expected a feint.Classifier or a feint.Predictor, got a {type(model).__name__} without "
            f"{', '.join(missing)}. Wrap a module as feint.Classifier(module, domain=data.domain)."
        )
    return PredictorClassifier(model)


def make_victim(model: Predictor | InferenceModel) -> InferenceModel:
    """Return a float32 inference model that predicts as `model` does, and never computes a gradient.

    Feint's own networks and timm's run as fused copies. Any other model runs as it is, on its own device.
    """
    if isinstance(model, InferenceModel):
        return model
    classifier = as_classifier(model)
    if classifier.is_builtin or "source" in classifier.metadata:
        return optimize_for_inference(classifier, precision="float32", verify_gradient=False)
    return InferenceModel(classifier, classifier.module, get_module_device(classifier), torch.float32)


def move_to_default_device(model: Classifier) -> Classifier:
    """Move a user's module that a command has loaded to the GPU, in place, if it runs there."""
    if "source" in model.metadata or get_module_device(model).type != "cpu" or get_default_device().type == "cpu":
        return model
    if not model.is_differentiable:  # it does not run in PyTorch
        return model
    with suppress(FeintError):  # it may hold constants on the CPU
        model.to(get_default_device()).probe_logits()
        return model
    return model.cpu()
