"""Converting third-party checkpoints to Feint models."""

import os
from collections.abc import Sequence
from pathlib import Path

from feint.errors import FeintError
from feint.loading.checkpoints_options import ImportOptions, suggest_other_source
from feint.loading.checkpoints_sources import (
    BENCHMARK_SOURCE,
    choose_class_names,
    choose_input,
    choose_protocol,
    choose_source,
    choose_streams,
)
from feint.loading.robustbenchhar import attach_heads
from feint.models.classifier import Classifier
from feint.skeleton.networks.config import NetworkConfig
from feint.skeleton.networks.importing import copy_weights, get_key_map
from feint.skeleton.networks.spec import inspect_checkpoint
from feint.skeleton.pipeline_model import attach_pipeline
from feint.storage.discovery import PathLike
from feint.storage.safe_load import load_state_dict


def import_model(
    network: str,
    checkpoints: PathLike | Sequence[PathLike],
    dataset: str | None = None,
    *,
    source: str | None = None,
    classes: PathLike | Sequence[str] | None = None,
    layout: str | None = None,
    protocol: str | None = None,
    streams: Sequence[str] = (),
    weights: Sequence[float] = (),
    pipeline: str | None = None,
    frames: int | None = None,
    tasar_heads: Sequence[PathLike] = (),
    beat_heads: Sequence[PathLike] = (),
) -> Classifier:
    """Convert third-party checkpoints to a classifier, as `feint import` does. No code in the files is run.

    Args:
        network: The registered name of the network.
        checkpoints: One file, or one for each stream of an ensemble.
        dataset: The training data: "ntu60", "ntu120", "hdm05", "kinetics" or "nw-ucla"; None for other data.
        source: The code base: "robustbenchhar", "official", "pyskl" or "mmaction2". Inferred from the keys if None.
        classes: The name of each output: a list, a comma-separated string, or a file with one name on each line.
        layout: The name of the joint layout, where the joint count and `dataset` do not determine it.
        protocol: The split that the model was trained under, such as "xview60".
        streams: The input of each checkpoint: "joint", "bone", "joint-motion" or "bone-motion". By default, in this
            order for 1, 2 or 4 checkpoints.
        weights: The factor on each checkpoint's logits; by default that of the code base's authors.
        pipeline: The name of the preprocessing, by default the source's; "none" for inputs that are already prepared.
        frames: The number of frames of the network's input; by default the pipeline's.
        tasar_heads: RobustBenchHAR's stage-1 heads and SWAG files for TASAR to use, the joint stream's first.
        beat_heads: RobustBenchHAR's heads through which the model predicts, the joint stream's first.

    Returns:
        The model, in evaluation mode. If it has a pipeline, it takes raw clips of shape (N, channels, frames, joints,
        persons) of any length, zero-padded at the end; otherwise prepared clips.

    Raises:
        FeintError: If a name is unknown, a file does not fit the network or the options, or the keys leave a choice
            that no option settles.
    """
    is_single_path = isinstance(checkpoints, str | os.PathLike)
    options = ImportOptions(
        network=network,
        checkpoints=[checkpoints] if is_single_path else checkpoints,
        dataset=dataset,
        source=source,
        classes=classes,
        layout=layout,
        protocol=protocol,
        streams=streams,
        weights=weights,
        pipeline=pipeline,
        frames=frames,
    )
    get_key_map(options.network)  # fails before any file is read
    paths = [path.expanduser() for path in options.checkpoints]
    states = [load_state_dict(path) for path in paths]
    info, *other_infos = (inspect_checkpoint(options.network, *pair) for pair in zip(states, paths, strict=True))
    for path, other_info in zip(paths[1:], other_infos, strict=True):
        if other_info != info:
            raise FeintError(f"{path} differs from {paths[0]} in its source or sizes, so they cannot form an ensemble.")

    source = choose_source(options, info)
    if (tasar_heads or beat_heads) and source != BENCHMARK_SOURCE:
        raise FeintError(f"--tasar-head and --beat-head need the source {BENCHMARK_SOURCE}, got {source}.")
    class_count, class_names = choose_class_names(options, info, source)
    domain, preprocessing = choose_input(options, info, source)
    streams, stream_weights = choose_streams(options, source)
    config = NetworkConfig.from_checkpoint(
        options.network, info, source=source, class_count=class_count, streams=streams, stream_weights=stream_weights
    )
    module = config.build(domain)
    for backbone, state, path in zip(module.backbones, states, paths, strict=True):
        copy_weights(backbone, options.network, state, path)

    metadata: dict[str, object] = {
        "source": config.model_dump(mode="json"),
        "class_names": class_names,
        "checkpoint": {
            "source": source,
            "sources": list(info.sources),
            "frame_count": info.frame_count,
            "options": options.dump_without_directories(),
        },
    }
    if protocol := choose_protocol(options, source):
        metadata["data"] = {"protocol": protocol}
    model = Classifier(module.eval(), domain, metadata=metadata)
    model = attach_heads(model, list(map(Path, tasar_heads)), list(map(Path, beat_heads)))
    return model if preprocessing is None else attach_pipeline(model, preprocessing)


def describe_import(model: Classifier) -> list[str]:
    """Return sentences that state what `import_model` inferred or assumed for `model`."""
    record, config = model.metadata["checkpoint"], NetworkConfig(**model.metadata["source"])
    domain, pipeline = model.domain.model_dump(), model.metadata.get("pipeline")
    weights = config.stream_weights or (1,) * len(config.streams)
    streams = " + ".join(f"{weight:g} x {stream}" for weight, stream in zip(weights, config.streams, strict=True))
    if pipeline:
        preprocessing = f"pipeline {pipeline['name']}, from raw clips to {pipeline['frames']} frames, inside the model"
    elif domain["preparation"]:
        preprocessing = f"preparation {domain['preparation']} with {domain['frames']} frames"
    else:
        preprocessing = f"none; the model takes prepared clips of {domain['frames']} frames"
    protocol = model.metadata.get("data", {}).get("protocol")
    lines = [
        f"Source: {record['source']}. Streams: {streams.removeprefix('1 x ') if len(weights) == 1 else streams}.",
        f"Classes: {config.classes}{'' if model.class_names else ', unnamed (--classes)'}.",
        f"Protocol: {protocol or 'not recorded (--protocol), so no test split is checked against it'}.",
        f"Preprocessing: {preprocessing}.",
    ]
    if "source" not in record["options"] and suggest_other_source(model):
        lines.append(f"The keys also fit --source {record['sources'][-1]}, which has another preprocessing.")
    return lines
