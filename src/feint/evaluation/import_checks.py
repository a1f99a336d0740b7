"""Finding the preprocessing that an imported checkpoint was trained with, from its input norm and its accuracy."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from feint.evaluation.proportion import Proportion
from feint.loading.checkpoints_options import ImportOptions
from feint.loading.checkpoints_sources import BENCHMARK_SOURCE, NAMED_PIPELINES, get_default_pipelines
from feint.models.classifier import Classifier
from feint.runtime.device import get_module_device
from feint.skeleton.networks.backbone import SkeletonNetwork
from feint.skeleton.networks.layers import InputNorm
from feint.skeleton.networks.sgn import SGN
from feint.skeleton.networks.streams import STREAM_NAMES
from feint.skeleton.pipeline_model import PipelineClassifier, PipelineTransform

TRIAL_COUNT = 3
TRIAL_SAMPLE_COUNT = 16
MIN_MISMATCH_DISTANCE = 0.5
MIN_DISTANCE_RATIO = 2
USUAL_PIPELINE_FACTOR = 0.9  # prefers the source's own pipeline among those with nearly equal statistics


@dataclass(frozen=True)
class PreprocessingMismatch:
    """Evidence for another preprocessing.

    Attributes:
        advice: A phrase to follow the model's name, which ends with the corrected command.
        is_significant: Whether that preprocessing's accuracy is higher beyond the confidence intervals.
    """

    advice: str
    is_significant: bool = False


@dataclass(frozen=True)
class _Candidate:
    transform: PipelineTransform
    streams: list[str]
    distance: float


@torch.no_grad()
def find_preprocessing_mismatch(
    model: Classifier,
    x: Tensor,
    y: Tensor | None = None,
    predictions: Tensor | None = None,
    is_inaccurate: bool = False,
) -> PreprocessingMismatch | None:
    """Look for a pipeline, and a stream for each checkpoint, that fit an imported model better than its own.

    Candidates are ranked by the distance of their inputs from the input norm's statistics. The network runs on them
    only if the model is inaccurate, or if its own distance is several times theirs.

    Args:
        model: Only an imported model that takes raw clips is examined.
        x: Clean inputs.
        y: Their labels in the model's class indices, or None to go by the statistics alone.
        predictions: The model's predictions for `x`; needed with `y`.
        is_inaccurate: Whether the model's accuracy is suspiciously low.
    """
    network, record = _find_network(model), model.metadata.get("checkpoint")
    if not isinstance(model, PipelineClassifier) or network is None or record is None:
        return None
    x = x[:TRIAL_SAMPLE_COUNT].to(get_module_device(network))
    own_distance = _measure_distances(network, model.transform(x), network.streams).diagonal().mean().item()
    if not is_inaccurate and own_distance < MIN_MISMATCH_DISTANCE:
        return None
    usual_names = get_default_pipelines(record["options"]["network"], record["source"])
    candidates = sorted(
        _list_candidates(model, network, x),
        key=lambda item: item.distance * (USUAL_PIPELINE_FACTOR if item.transform.pipeline.name in usual_names else 1),
    )
    if not is_inaccurate:
        candidates = [candidate for candidate in candidates if candidate.distance * MIN_DISTANCE_RATIO < own_distance]
    if not candidates:
        return None
    if y is None or predictions is None:
        return PreprocessingMismatch(_format_advice(model, network, candidates[0], "the checkpoint's input statistics"))
    y = y[: len(x)]
    trials = [(Proportion.from_mask(_predict(network, item, x) == y), item) for item in candidates[:TRIAL_COUNT]]
    accuracy, best = max(trials, key=lambda trial: trial[0].success_count)
    own_accuracy = Proportion.from_mask(predictions[: len(x)] == y)
    if accuracy.success_count <= own_accuracy.success_count + len(x) // 8:
        return None
    evidence = f"it, with {accuracy.success_count} of {len(x)} samples right against {own_accuracy.success_count}"
    is_significant = accuracy.interval[0] > own_accuracy.interval[1]
    return PreprocessingMismatch(_format_advice(model, network, best, evidence), is_significant)


def has_uncentered_statistics(model: Classifier) -> bool:
    """Return whether all joints in the first input norm share an offset that exceeds the size of the body."""
    if (network := _find_network(model)) is None:
        return False
    mean = _get_norm_statistics(network, 0)[0, 0]
    return bool(mean.mean(0).norm() > 2 * mean.std(0).norm())


def _find_network(model: Classifier) -> SkeletonNetwork | None:
    """Return the model's skeleton network, if each of its streams has an input norm."""
    network = next((module for module in model.module.modules() if isinstance(module, SkeletonNetwork)), None)
    return network if network is not None and _list_input_norms(network) else None


def _list_input_norms(network: SkeletonNetwork) -> list[Any]:
    """Return each stream's batch norm of its input: SGN's of positions, and otherwise the only one."""
    first_norms = [
        next((module for module in backbone.children() if isinstance(module, InputNorm)), None)
        for backbone in network.backbones
    ]
    return [input_norm.norm for input_norm in first_norms if input_norm is not None]


def _get_norm_statistics(network: SkeletonNetwork, stream_index: int) -> Tensor:
    """Return the mean and the standard deviation in a stream's input norm, as (2, persons, joints, channels)."""
    norm, config = _list_input_norms(network)[stream_index], network.backbone_config
    statistics = torch.stack([norm.running_mean, norm.running_var.sqrt()])
    if isinstance(network.backbones[0], SGN):
        return statistics.view(2, 1, config.channel_count, config.joint_count).mT
    return statistics.view(2, -1, config.joint_count, config.channel_count)


def _measure_distances(network: SkeletonNetwork, prepared: Tensor, streams: list[str]) -> Tensor:
    """Return the (backbones, streams) distances between each input norm's statistics and each stream's inputs.

    The distance is the Wasserstein distance of two diagonal Gaussians, over the geometric mean of their magnitudes.
    """
    distances = torch.empty(len(network.backbones), len(streams))
    for column, stream in enumerate(streams):
        inputs = network.derive_input(prepared, stream)
        for row in range(len(network.backbones)):
            statistics = _get_norm_statistics(network, row)
            is_shared = statistics.shape[1] == 1  # otherwise only the first person counts, since a second may be rare
            std, mean = torch.std_mean(inputs if is_shared else inputs[..., :1], (0, 2, 4), correction=0)
            actual, expected = torch.stack([mean.T, std.T]), statistics[:, 0]
            distances[row, column] = (actual - expected).norm() / (actual.norm() * expected.norm()).sqrt()
    return distances.nan_to_num(torch.inf)


def _list_candidates(model: PipelineClassifier, network: SkeletonNetwork, x: Tensor) -> Iterator[_Candidate]:
    """Yield each pipeline that can read `x`, with the streams that fit it best, unless that is the model's own."""
    own, record = model.transform, model.metadata["checkpoint"]
    layout, pipelines = own.domain.layout, [own.pipeline]
    # The networks that only RobustBenchHAR has are sized for its frame count.
    for pipeline in NAMED_PIPELINES.values() if record["sources"] != [BENCHMARK_SOURCE] else ():
        is_same_kind = (pipeline.normalization == "image") == (own.pipeline.normalization == "image")
        can_rotate = not pipeline.is_rotated or None not in (layout.upright, layout.across)
        if is_same_kind and can_rotate and pipeline.name != own.pipeline.name:
            pipelines.append(
                pipeline.replace(frames=record["frame_count"] or pipeline.frames, persons=own.pipeline.persons)
            )
    for pipeline in pipelines:
        transform = PipelineTransform(pipeline, own.domain, own.unit_factors)
        distances, indices = _measure_distances(network, transform(x), list(STREAM_NAMES)).min(1)
        streams = [STREAM_NAMES[index] for index in indices]
        if (pipeline, streams) != (own.pipeline, network.streams):
            yield _Candidate(transform, streams, distances.mean().item())


def _predict(network: SkeletonNetwork, candidate: _Candidate, x: Tensor) -> Tensor:
    network = copy.copy(network)
    network.streams = candidate.streams
    return torch.cat([network(candidate.transform(chunk)).argmax(1) for chunk in x.split(4)]).cpu()


def _format_advice(model: PipelineClassifier, network: SkeletonNetwork, candidate: _Candidate, evidence: str) -> str:
    record, pipeline = model.metadata["checkpoint"], candidate.transform.pipeline
    options, source, changes = ImportOptions(**record["options"]), record["source"], []
    if pipeline != model.pipeline:
        if source == BENCHMARK_SOURCE:
            options = options.replace(source=(source := "official"))
        is_default = pipeline.name in get_default_pipelines(options.network, source)
        options = options.replace(pipeline=None if is_default else pipeline.name, frames=None)
        changes.append(f"the pipeline '{pipeline.name}'")
    if candidate.streams != network.streams:
        options = options.replace(streams=candidate.streams)
        changes.append(f"the stream {' + '.join(candidate.streams)}")
    return (
        f"probably has the wrong preprocessing: {' with '.join(changes)} fits {evidence}. Import it again: "
        f"`{options.format_command()}`"
    )
