"""The specification of a network: all that Feint needs to build, train and import it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor, nn

from feint import registry
from feint.errors import FeintError
from feint.registry import builtin
from feint.skeleton.layout import Layout
from feint.skeleton.networks.backbone import BackboneConfig
from feint.skeleton.networks.graph import Graph, make_benchmark_graph
from feint.skeleton.networks.inspection import CheckpointInfo, StateDict
from feint.skeleton.networks.keymaps import KeyRule
from feint.skeleton.networks.preset import DEFAULT_PRESET, TrainingPreset


class AuxiliaryLoss(nn.Module):
    """A training loss on one stream's intermediate features. Its parameters are trained, but not saved."""

    layer_names: Sequence[str]
    """The submodules whose outputs it reads, relative to the module that `NetworkSpec.build` returns."""

    def forward(self, features: list[Tensor], logits: Tensor, labels: Tensor) -> Tensor:
        """Return the scalar that is added to the cross-entropy.

        Args:
            features: The output of each layer in `layer_names`.
            logits: The stream's logits, of shape (N, classes).
            labels: Class indices, of shape (N,).
        """
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class NetworkSpec:
    """A skeleton network. A plug-in registers one in the entry point group `feint.networks`.

    Only `build` is required: `NetworkSpec(build=MyNet)`.

    Attributes:
        build: Creates one stream: any module that maps clips of shape (N, channels, frames, joints, persons) to
            logits of shape (N, classes). It is called with PyTorch's RNG seeded, and again when a model file is loaded.
        default_preset: The hyperparameters of `recipe="default"`, whose batch size follows the data set's size.
        paper_preset: The hyperparameters of `recipe="paper"`, if the network has any.
        build_auxiliary_loss: Creates a further training loss for one stream.
        freeze_fractions: Maps a suffix of parameter names to the initial fraction of training during which those
            parameters are not updated.
        key_map: The rules by which `feint import` converts a third-party checkpoint, if the network has any.
        zero_filled_keys: Suffixes of the `state_dict` keys that such checkpoints lack, and that are set to zero.
        make_checkpoint_graph: Returns the joint graph that such checkpoints were trained with, for a layout. It
            does not apply to the sources "official", "pyskl" and "mmaction2", whose graphs all networks share.
        inspect_keys: Returns what a checkpoint's keys and shapes determine, or None if it is of another network.
    """

    build: Callable[[BackboneConfig], nn.Module]
    default_preset: TrainingPreset = DEFAULT_PRESET
    paper_preset: TrainingPreset | None = None
    build_auxiliary_loss: Callable[[BackboneConfig], AuxiliaryLoss] | None = None
    freeze_fractions: Mapping[str, float] = field(default_factory=dict)
    key_map: Sequence[KeyRule] | None = None
    zero_filled_keys: tuple[str, ...] = ()
    make_checkpoint_graph: Callable[[Layout], Graph] = make_benchmark_graph
    inspect_keys: Callable[[StateDict], CheckpointInfo | None] | None = None


def load_network_spec(name: str) -> NetworkSpec:
    """Look up a network by its registered name. An import path is rejected, since `name` may come from a model file.

    Raises:
        FeintError: If no network has that name, or its entry point is not a `NetworkSpec`.
    """
    spec = registry.NETWORKS.load_component(name)
    if not isinstance(spec, NetworkSpec):
        raise FeintError(f"The entry point of network '{name}' must be a NetworkSpec(build=...), got {spec!r}.")
    return spec


def inspect_checkpoint(network: str, state: StateDict, checkpoint_path: Path) -> CheckpointInfo:
    """Infer the sources and sizes of a checkpoint of the registered `network`.

    An importer calls this on each file's state dict, chooses a source from `CheckpointInfo.sources` and a domain
    that has the reported counts, builds `NetworkConfig.from_checkpoint(...)` on that domain, and then copies each
    file into its stream with `copy_weights`.

    Returns:
        The inferred facts. For a spec without `inspect_keys`, the source is RobustBenchHAR and every count is None.

    Raises:
        FeintError: If the keys are those of another network, or a tensor that gives a size is missing or malformed.
    """
    inspect_keys = load_network_spec(network).inspect_keys
    try:
        if info := CheckpointInfo() if inspect_keys is None else inspect_keys(state):
            return info
        inspectors = {name: load_network_spec(name).inspect_keys for name in builtin.NETWORKS}
        match = next((name for name, inspector in inspectors.items() if inspector and inspector(state)), None)
    except KeyError as error:
        raise FeintError(f"{checkpoint_path} is missing the key {error}.") from error
    except (IndexError, TypeError, ValueError, ZeroDivisionError, FeintError) as error:
        raise FeintError(f"{checkpoint_path} has tensor shapes that do not fit {network}: {error}") from error
    evidence = f"its keys are those of {match}" if match else f"its first key is {next(iter(state), None)!r}"
    raise FeintError(f"{checkpoint_path} is for another network than {network}: {evidence}.")
