"""RobustBenchHAR's heads and class names."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from feint.errors import FeintError, wrap_read_errors
from feint.models.classifier import Classifier
from feint.models.heads import HeadConfig, HeadEnsemble
from feint.models.network import Network
from feint.skeleton.networks.config import NetworkConfig
from feint.skeleton.readers.hdm05 import HDM05_STEMS
from feint.skeleton.readers.ntu import list_action_names
from feint.storage.safe_load import extract_state_dict, load_torch

HEAD_KEYS = ("0.weight", "0.bias", "1.weight", "1.bias")


def attach_heads(model: Classifier, tasar_head_paths: Sequence[Path], beat_head_paths: Sequence[Path]) -> Classifier:
    """Return an imported model with RobustBenchHAR's heads. Each list has the joint stream's files first.

    Args:
        model: The imported backbones.
        tasar_head_paths: Stage-1 heads and SWAG files for TASAR to use.
        beat_head_paths: Heads through which the model predicts.

    Raises:
        FeintError: If both kinds are given, or a file is not a head for the model's classes.
    """
    if tasar_head_paths and beat_head_paths:
        raise FeintError("TASAR heads (--tasar-head) and BEAT heads (--beat-head) are mutually exclusive.")
    config = NetworkConfig(**model.metadata["source"])
    stream_count = len(config.streams)
    head_config = HeadConfig(classes=config.classes, hidden=config.classes, form="release")
    if beat_head_paths:
        weights = _stack_by_stream([_read_head(path, head_config)[0] for path in beat_head_paths], stream_count)
        model = model.with_module(HeadEnsemble(cast(Network, model.module), head_config, weights).eval(), model.domain)
        model.metadata |= {"heads": head_config.model_dump(), "defense": {"beat": "imported"}}
    if tasar_head_paths:
        heads = [_read_head(path, head_config) for path in tasar_head_paths]
        sampled = [mean for mean, deviation in heads if deviation is None]
        swag = [(mean, deviation) for mean, deviation in heads if deviation is not None]
        swag = swag or [(mean, torch.zeros_like(mean)) for mean in sampled]
        means, deviations = (_stack_by_stream(column, stream_count) for column in zip(*swag, strict=True))
        model.extras = {
            "sampled": _stack_by_stream(sampled, stream_count) if sampled else means,
            "mean": means,
            "deviation": deviations,
        }
    return model


def list_benchmark_classes(class_count: int) -> list[str]:
    """Return the class names of the RobustBenchHAR data set that has `class_count` classes."""
    return list(HDM05_STEMS) if class_count == len(HDM05_STEMS) else list_action_names(class_count)


def _read_head(path: Path, head_config: HeadConfig) -> tuple[Tensor, Tensor | None]:
    """Return a head's weights and None; from a SWAG file, their mean and standard deviation."""

    def flatten_head(contents: object) -> Tensor:
        weights = {key.removeprefix("model."): value for key, value in extract_state_dict(contents, path).items()}
        if set(weights) != set(HEAD_KEYS) or [weights[key].numel() for key in HEAD_KEYS] != head_config.sizes:
            raise FeintError(
                f"{path} is not a head for {head_config.classes} classes, with keys {', '.join(HEAD_KEYS)}."
            )
        return torch.cat([weights[key].flatten().float() for key in HEAD_KEYS])

    contents = load_torch(path)
    with wrap_read_errors(path, "a head"):
        if "mean_state_dict" not in contents:
            return flatten_head(contents), None
        mean = flatten_head(contents["mean_state_dict"])
        return mean, (flatten_head(contents["sqmean_state_dict"]) - mean.square()).clamp_min(0).sqrt()


def _stack_by_stream(heads: Sequence[Tensor], stream_count: int) -> Tensor:
    if len(heads) % stream_count:
        raise FeintError(f"A model of {stream_count} streams needs as many heads for each, got {len(heads)} in total.")
    return torch.stack(list(heads)).unflatten(0, (stream_count, -1)).transpose(0, 1).contiguous()
