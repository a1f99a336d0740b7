"""An adapter that gives any module the interface of the built-in backbones."""

import torch
from torch import Tensor, nn

from feint import registry
from feint.errors import FeintError
from feint.models.features import ACTIVATION_TYPES
from feint.models.fusion import WEIGHT_LAYER_TYPES
from feint.models.hooks import attach_forward_hooks, use_eval_mode
from feint.models.network import PluginModule
from feint.skeleton.networks.backbone import BackboneConfig


class BackboneAdapter(PluginModule):
    """Runs a plug-in's module as one stream of a `SkeletonNetwork`.

    Args:
        module: Maps (N, channels, frames, joints, persons) to (N, classes).
        config: The configuration that `module` was built with.
        name: The network's registered name, for error messages.

    Attributes:
        blocks: One identity for each feature layer of `module`. It receives that layer's output with the channels
            last, so that a hook on it sees what a hook on a built-in block sees.

    Raises:
        FeintError: If `module` does not return logits of the expected shape.
    """

    cpu_chunk_size = 8
    batch_repeat_count = 1

    def __init__(self, module: nn.Module, config: BackboneConfig, name: str) -> None:
        super().__init__(module, registry.NETWORKS[name].module_name)
        self.config = config
        single, double = (_trace_output_shapes(module, config, name, batch_size) for batch_size in (1, 2))
        batched = {layer: shape for layer, shape in single.items() if double.get(layer) == (2 * shape[0], *shape[1:])}
        self.layer_names = _select_feature_layers(module, batched)
        self.blocks = nn.ModuleList(nn.Identity() for _ in self.layer_names)

    def forward(self, x: Tensor, present_count: int | None = None) -> Tensor:
        """Return float32 logits. `present_count` is ignored, since the module may mix persons."""
        blocks = dict(zip(map(self.module.get_submodule, self.layer_names), self.blocks, strict=True))

        def expose_output(layer: nn.Module, _: tuple, output: Tensor) -> None:
            is_channels_first = isinstance(layer, nn.Conv1d) or (output.ndim > 3 and not isinstance(layer, nn.Linear))
            blocks[layer](output.movedim(1, -1) if is_channels_first else output)

        # Feint stores convolution weights channels-last, and `view` fails on the outputs that these give.
        convolutions = [layer for layer in self.module.modules() if isinstance(layer, nn.Conv2d)]
        with (
            attach_forward_hooks(convolutions, lambda _, __, output: output.contiguous()),
            attach_forward_hooks(blocks, expose_output),
        ):
            return self.module(x.contiguous()).float()


def unwrap_backbone(backbone: nn.Module) -> nn.Module:
    """Return the module that `NetworkSpec.build` created for a stream."""
    return backbone.module if isinstance(backbone, BackboneAdapter) else backbone


def _trace_output_shapes(
    module: nn.Module, config: BackboneConfig, name: str, batch_size: int
) -> dict[str, tuple[int, ...]]:
    """Run `module` once, check its logits, and return each submodule's output shape in execution order."""
    names = {layer: path for path, layer in module.named_modules() if not isinstance(layer, torch.jit.ScriptModule)}
    shapes: dict[str, tuple[int, ...]] = {}

    def record_shape(layer: nn.Module, _: tuple, output: object) -> None:
        if isinstance(output, Tensor) and output.ndim > 1 and output.is_floating_point():
            shapes.setdefault(names[layer], tuple(output.shape))

    x = torch.zeros(batch_size, *config.input_shape)
    with torch.no_grad(), use_eval_mode(module), attach_forward_hooks(names, record_shape):
        logits = module(x)
    actual = tuple(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
    if actual != (batch_size, config.class_count):
        raise FeintError(
            f"Network '{name}' must return logits of shape {(batch_size, config.class_count)} for inputs of shape "
            f"{tuple(x.shape)}, got {actual}."
        )
    return shapes


def _select_feature_layers(module: nn.Module, shapes: dict[str, tuple[int, ...]]) -> list[str]:
    """Prefer activations that have a position axis, then convolutions and linear layers, then any submodule."""
    layers = {name: module.get_submodule(name) for name in shapes}
    return (
        [name for name, layer in layers.items() if isinstance(layer, ACTIVATION_TYPES) and len(shapes[name]) > 2]
        or [name for name, layer in layers.items() if isinstance(layer, WEIGHT_LAYER_TYPES)]
        or list(layers)
    )
