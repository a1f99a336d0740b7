"""Feature extraction: the outputs of a model's intermediate layers, for losses that read them."""

from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor, nn

from feint.errors import FeintError, make_unknown_name_error
from feint.models.fusion import WEIGHT_LAYER_TYPES
from feint.models.hooks import attach_forward_hooks
from feint.models.inference import InferenceModel
from feint.models.network import Network

ACTIVATION_TYPES = (nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Mish, nn.Hardswish, nn.Tanh)


class _StopForward(BaseException):
    """Ends a forward pass at the last layer that is needed. It is no error, so error handlers must not catch it."""


def find_feature_layers(model: InferenceModel) -> list[str]:
    """Name a model's feature layers, in the order in which they run.

    These are a skeleton network's blocks, a transformer's blocks, a convolutional network's activations, or else
    the convolutions and linear layers. The list is empty for a scripted model.
    """
    if isinstance(model.module, Network):
        return model.module.list_feature_layers()
    names = {
        submodule: name
        for name, submodule in model.module.named_modules()
        if not isinstance(submodule, torch.jit.ScriptModule)
    }
    outputs: dict[nn.Module, Tensor] = {}

    def record_output(module: nn.Module, _: tuple, output: Tensor) -> None:
        if isinstance(output, Tensor):
            outputs.setdefault(module, output)

    with torch.no_grad(), attach_forward_hooks(names, record_output):
        model(model.domain.get_input_statistics()[0].to(model.device))
    spatial = [module for module, output in outputs.items() if output.ndim > 2 and output[0, 0].numel() > 1]
    for candidates in (
        [
            module
            for module in spatial
            if sum(isinstance(submodule, nn.LayerNorm) for submodule in module.children()) >= 2
        ],
        [module for module in spatial if isinstance(module, ACTIVATION_TYPES)],
        [module for module in outputs if isinstance(module, WEIGHT_LAYER_TYPES)],
    ):
        if candidates:
            return [names[module] for module in candidates]
    return []  # a scripted model shows only its logits


def extract_features(model: InferenceModel, x: Tensor, layers: Sequence[str], logits: bool = False) -> list[Tensor]:
    """Run a differentiable forward pass, as far as it is needed, and return intermediate outputs.

    Args:
        model: The surrogate as attacks see it: `run.models[0]` or `fit.model`.
        x: A batch of inputs on the model's device.
        layers: Submodule names, such as those of `find_feature_layers`.
        logits: Whether to run the whole model and append its (N, classes) logits.

    Returns:
        Each layer's output, of shape (N, positions, channels).

    Raises:
        FeintError: If a layer does not exist or is not called.
    """
    modules = dict(model.module.named_modules())
    selected = []
    for name in layers:
        layer = modules.get(name, modules.get(f"model.{name}"))  # a timm model sits inside its normalization
        if layer is None:
            raise make_unknown_name_error("layer", name, find_feature_layers(model))
        selected.append(layer)
    outputs: dict[nn.Module, Tensor] = {}

    def record_output(module: nn.Module, _: tuple, output: Tensor) -> None:
        outputs.setdefault(module, output)
        if not logits and len(outputs) == len(set(selected)):
            raise _StopForward

    logit_outputs = []
    with attach_forward_hooks(selected, record_output), suppress(_StopForward):
        logit_outputs.append(model(x))
    if missing := [name for name, module in zip(layers, selected, strict=True) if module not in outputs]:
        raise FeintError(f"The layer '{missing[0]}' does not run.")
    channels_first = not model.classifier.is_builtin
    channels_last = [
        output.movedim(1, -1) if channels_first and output.ndim > 3 else output
        for output in map(outputs.__getitem__, selected)
    ]
    repeat_count = getattr(model.module, "batch_repeat_count", 1)
    return [
        output.reshape(repeat_count, len(x), -1, output.shape[-1]).transpose(0, 1).flatten(1, 2)
        for output in channels_last
    ] + logit_outputs
