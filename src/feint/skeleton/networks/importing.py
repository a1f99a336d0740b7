"""Strict loading of third-party checkpoints through a network's key map."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from feint.errors import FeintError
from feint.skeleton.domain import SkeletonDomain
from feint.skeleton.layout import BENCHMARK_HDM05, BENCHMARK_HDM05_METERS_PER_UNIT, NTU
from feint.skeleton.networks.adapter import unwrap_backbone
from feint.skeleton.networks.inspection import StateDict
from feint.skeleton.networks.keymaps import KeyRule
from feint.skeleton.networks.spec import load_network_spec

BENCHMARK_DATASETS = {
    "ntu60": (SkeletonDomain(layout=NTU, persons=2, metres_per_unit=1.0, preparation="paper"), 60),
    "ntu120": (SkeletonDomain(layout=NTU, persons=2, metres_per_unit=1.0, preparation="paper"), 120),
    "hdm05": (SkeletonDomain(layout=BENCHMARK_HDM05, metres_per_unit=BENCHMARK_HDM05_METERS_PER_UNIT), 65),
}


def get_key_map(network: str) -> Sequence[KeyRule]:
    """Return the key map of the registered `network`; raise `FeintError` if it has none."""
    if (key_map := load_network_spec(network).key_map) is None:
        raise FeintError(f"Cannot import a checkpoint: network '{network}' has no key_map in its NetworkSpec.")
    return key_map


def copy_weights(backbone: nn.Module, network: str, weights: StateDict, checkpoint_path: Path) -> None:
    """Copy the `weights` of a third-party checkpoint into one stream of the registered `network`.

    Raises:
        FeintError: If the network has no key map, or a tensor is unexpected, missing or of the wrong shape.
    """
    spec, key_map = load_network_spec(network), get_key_map(network)
    state = {name: tensor for name, tensor in unwrap_backbone(backbone).state_dict().items() if not _is_counter(name)}
    sources: dict[str, list[tuple[str, Tensor, KeyRule]]] = defaultdict(list)
    for key, tensor in sorted(weights.items()):
        rule, name = _map_key(key, key_map)
        if _is_counter(key) or (rule is not None and rule.name is None):
            continue
        names = fnmatch.filter(state, name)
        if rule is None or not names:
            raise FeintError(
                f"{checkpoint_path} has the unexpected key '{key}'. Is it for another network than {network}?"
            )
        for name in names:
            sources[name].append((key, tensor, rule))
    for name, tensor in state.items():
        if name in sources:
            tensor.copy_(_merge_tensors(sources[name], tensor, checkpoint_path))
        elif name.endswith(spec.zero_filled_keys):
            tensor.zero_()
        else:
            raise FeintError(f"{checkpoint_path} is missing the tensor that {network} needs for '{name}'.")


def _is_counter(key: str) -> bool:
    return key.endswith("num_batches_tracked")


def _map_key(key: str, rules: Sequence[KeyRule]) -> tuple[KeyRule | None, str]:
    for rule in rules:
        if match := re.match(rule.pattern, key):
            name = rule.name or ""
            for group, number in enumerate(match.groups(), start=1):
                name = name.replace(f"{{{group}}}", number).replace(f"{{{group}-}}", str(int(number) - 1))
            return rule, name + key[match.end() :]
    return None, ""


def _merge_tensors(sources: list[tuple[str, Tensor, KeyRule]], destination: Tensor, checkpoint_path: Path) -> Tensor:
    key, first, rule = sources[0]
    try:
        merged = rule.transform(torch.cat([tensor for _, tensor, _ in sources]))
        if rule.is_kernel_major:
            merged = merged.unflatten(1, (-1, destination.shape[1])).transpose(1, 2)
        if len(sources) == 1 and first.squeeze().ndim == destination.squeeze().ndim == merged.squeeze().ndim:
            merged = merged.squeeze().expand_as(destination.squeeze())  # equal sizes are not enough: shapes must agree
        return merged.reshape(destination.shape)
    except (RuntimeError, IndexError) as error:
        raise FeintError(
            f"{checkpoint_path}: '{key}' has shape {tuple(first.shape)}, which does not fit the "
            f"expected {tuple(destination.shape)}, or a key that is merged with it is missing. "
            "Is --dataset the one that the model was trained on?"
        ) from error
