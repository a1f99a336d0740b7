"""The conventions of each code base and data set, which settle what a checkpoint's keys and the options leave open."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from feint.errors import FeintError, make_unknown_name_error
from feint.loading.checkpoints_options import ImportOptions
from feint.loading.robustbenchhar import list_benchmark_classes
from feint.names import normalize_name
from feint.skeleton.domain import SkeletonDomain
from feint.skeleton.layout import BODY_25, COCO, COCO_18, HAND_21, LAYOUTS, MEDIAPIPE_33, NW_UCLA, Layout, get_layout
from feint.skeleton.networks.config import SOURCE_VARIANTS
from feint.skeleton.networks.importing import BENCHMARK_DATASETS
from feint.skeleton.networks.inspection import CheckpointInfo
from feint.skeleton.networks.streams import STREAM_NAMES
from feint.skeleton.ntu_actions import NTU_ACTION_DESCRIPTIONS
from feint.skeleton.pipeline import PIPELINES, Pipeline
from feint.skeleton.readers.hdm05 import HDM05_STEMS
from feint.skeleton.readers.kinect import UCLA_CLASSES, UTD_CLASSES
from feint.skeleton.readers.ntu import PROTOCOLS as NTU_PROTOCOLS
from feint.skeleton.readers.parsing import read_lines


@dataclass(frozen=True)
class TrainingData:
    """A data set that checkpoints are published for. `layout` is the usual one: pyskl also has NTU in COCO-17."""

    layout: str
    class_count: int
    class_names: tuple[str, ...] = ()
    protocols: tuple[str, ...] = ()


BENCHMARK_SOURCE = "robustbenchhar"
DATASETS = {
    "ntu60": TrainingData("ntu25", 60, tuple(NTU_ACTION_DESCRIPTIONS[:60]), NTU_PROTOCOLS[:2]),
    "ntu120": TrainingData("ntu25", 120, tuple(NTU_ACTION_DESCRIPTIONS), NTU_PROTOCOLS[2:]),
    "hdm05": TrainingData("hdm05", 65, tuple(HDM05_STEMS)),
    "kinetics": TrainingData("coco18", 400),
    "nw-ucla": TrainingData("nw-ucla", 10, tuple(UCLA_CLASSES.split(", "))),
    "utd-mhad": TrainingData("utd-mhad", 27, tuple(UTD_CLASSES.split(", "))),
}
# By the code base or, for "official", the network: the pipeline for coordinates in space, and in an image.
DEFAULT_PIPELINES = {
    "pyskl": ("pyskl-3d", "pyskl-2d"),
    "mmaction2": ("pyskl-3d", "mmaction2-2d"),
    "stgcn": ("stgcn-ntu", "stgcn-kinetics"),
    "agcn": ("agcn-ntu", "agcn-kinetics"),
    "msg3d": ("agcn-ntu", "agcn-kinetics"),
    "ctrgcn": ("ctrgcn-ntu", None),
    "sgn": ("sgn", None),
}
NAMED_PIPELINES = PIPELINES | {name: Pipeline.from_preparation(name, 60, 2) for name in ("clip", "frame", "paper")}
IMAGE_LAYOUTS = (COCO, COCO_18, BODY_25)
DEPTH_OR_CONFIDENCE_LAYOUTS = (MEDIAPIPE_33, HAND_21)
CTRGCN_WEIGHTS = dict(zip(STREAM_NAMES, (0.6, 0.6, 0.4, 0.4), strict=True))
PYSKL_WEIGHTS = dict(zip(STREAM_NAMES, (1.0, 1.0, 0.5, 0.5), strict=True))


def choose_source(options: ImportOptions, info: CheckpointInfo) -> str:
    """Return the `source` option or, without it, the first source that fits both the keys and the data set."""
    if options.dataset is not None and options.dataset not in DATASETS:
        error = make_unknown_name_error("data set", options.dataset, DATASETS)
        raise FeintError(f"{error} For other data, leave out --dataset and pass --classes.")
    if options.source is not None and options.source not in SOURCE_VARIANTS:
        raise make_unknown_name_error("source", options.source, SOURCE_VARIANTS)
    if options.source and SOURCE_VARIANTS[options.source] not in map(SOURCE_VARIANTS.get, info.sources):
        raise FeintError(
            f"{options.checkpoints[0]} has the keys and shapes of the source {' or '.join(info.sources)}, but --source "
            f"is {options.source}."
        )
    for source in [options.source] if options.source else info.sources:
        if source != BENCHMARK_SOURCE or options.dataset in BENCHMARK_DATASETS:
            return source
    raise FeintError(
        f"The source {BENCHMARK_SOURCE} needs --dataset {', '.join(BENCHMARK_DATASETS)}; got {options.dataset}."
    )


def choose_class_names(options: ImportOptions, info: CheckpointInfo, source: str) -> tuple[int, list[str]]:
    """Return the number of classes, and their names if they are known."""
    count, names = info.class_count, list[str]()
    if dataset := DATASETS.get(options.dataset or ""):
        count = _check_count(options, info.class_count, dataset.class_count, "classes", f"--dataset {options.dataset}")
        names = list_benchmark_classes(count) if source == BENCHMARK_SOURCE else list(dataset.class_names)
    if options.classes is not None:
        names = _read_class_names(options.classes)
        count = _check_count(options, count, len(names), "classes", "--classes")
    if count is None:
        raise FeintError(f"The keys of {options.checkpoints[0]} give no class count. Pass --dataset or --classes.")
    return count, names


def _read_class_names(classes: str | Path | tuple[str, ...]) -> list[str]:
    if isinstance(classes, tuple):
        entries = list(classes)
    elif isinstance(classes, str) and "," in classes:
        entries = classes.split(",")
    else:
        entries = read_lines(Path(classes).expanduser())
    names = [name for entry in entries if (name := entry.strip())]
    if duplicates := [name for name, count in Counter(map(normalize_name, names)).items() if count > 1]:
        raise FeintError(f"--classes {classes} has the name '{duplicates[0]}' more than once.")
    return names


def _check_count(options: ImportOptions, actual: int | None, expected: int, unit: str, origin: str) -> int:
    if actual not in (None, expected):
        raise FeintError(f"{options.checkpoints[0]} has {actual} {unit}, but {origin} has {expected}.")
    return expected


def choose_input(options: ImportOptions, info: CheckpointInfo, source: str) -> tuple[SkeletonDomain, Pipeline | None]:
    """Return the domain of the network's own input, and the pipeline that makes it from raw clips, if there is one."""
    if source == BENCHMARK_SOURCE:
        domain = BENCHMARK_DATASETS[options.dataset or ""][0]
        if options.layout is not None and get_layout(options.layout) != domain.layout:
            raise FeintError(f"--layout {options.layout} is not that of {source}'s {options.dataset}.")
        if options.pipeline is None:
            return domain.replace(frames=options.frames or domain.frames), None
    else:
        layout = _choose_layout(options, info, source)
        domain = SkeletonDomain(layout=layout, persons=info.person_count or 2)
    channel_count = info.channel_count or 3
    is_image = channel_count == 2 or domain.layout in IMAGE_LAYOUTS
    pipeline_name = options.pipeline or _choose_default_pipeline(options, source, domain.layout, is_image)
    frame_count = options.frames
    if info.frame_count is not None:
        frame_count = _check_count(options, info.frame_count, frame_count or info.frame_count, "frames", "--frames")
    pipeline = None
    if pipeline_name != "none":
        if pipeline_name not in NAMED_PIPELINES:
            raise make_unknown_name_error("pipeline", pipeline_name, [*NAMED_PIPELINES, "none"])
        pipeline = NAMED_PIPELINES[pipeline_name]
        frame_count = frame_count or pipeline.frames
        pipeline = pipeline.replace(frames=frame_count, persons=info.person_count or pipeline.persons)
        is_image = channel_count == 2 or pipeline.normalization == "image"
        domain = domain.replace(persons=pipeline.persons)
    elif frame_count is None:
        raise FeintError("--pipeline none needs --frames, the number of frames of the prepared clips.")
    coordinate_count = 2 if is_image else 3
    domain = domain.replace(
        frames=frame_count,
        preparation=None,
        coordinate_count=coordinate_count,
        auxiliary_count=channel_count - coordinate_count,
        metres_per_unit=None if is_image else domain.metres_per_unit,
    )
    return domain, pipeline


def _choose_layout(options: ImportOptions, info: CheckpointInfo, source: str) -> Layout:
    dataset = DATASETS.get(options.dataset or "")
    # Users extend the official ST-GCN with BODY_25, which has NTU's joint count; pyskl and SGN define only NTU's.
    is_ntu_by_default = source != "official" or options.network == "sgn"
    usual_name = dataset.layout if dataset else "ntu25" if is_ntu_by_default else None
    if options.layout is not None:
        layout = get_layout(options.layout)
        _check_count(options, info.joint_count, layout.joint_count, "joints", f"--layout {options.layout}")
        return layout
    names = [name for name, layout in LAYOUTS.items() if info.joint_count in (None, layout.joint_count)]
    if usual_name in names or len(names) == 1:
        return LAYOUTS[usual_name if usual_name in names else names[0]]
    choice = f"Pass --dataset, or --layout with one of: {', '.join(names)}" if names else "No named layout has as many"
    raise FeintError(f"{options.checkpoints[0]} has {info.joint_count} joints. {choice}.")


def get_default_pipelines(network: str, source: str) -> tuple[str | None, str | None]:
    """Return the names of a source's pipelines for coordinates in space and in an image; None where it has none."""
    return DEFAULT_PIPELINES.get(network if source == "official" else source, (None, None))


def _choose_default_pipeline(options: ImportOptions, source: str, layout: Layout, is_image: bool) -> str:
    name = get_default_pipelines(options.network, source)[is_image]
    if name is None or (layout in DEPTH_OR_CONFIDENCE_LAYOUTS and not is_image):
        raise FeintError(
            f"The keys of {options.checkpoints[0]} do not determine its preprocessing, or whether its third channel is "
            f"a depth or a confidence. Pass --pipeline with one of: {', '.join(NAMED_PIPELINES)}, none."
        )
    return "ctrgcn-nw-ucla" if (name, layout) == ("ctrgcn-ntu", NW_UCLA) else name


def choose_streams(options: ImportOptions, source: str) -> tuple[list[str], list[float] | None]:
    """Return each checkpoint's stream, and the streams' weights unless they are all 1."""
    count = len(options.checkpoints)
    streams = list(options.streams or (STREAM_NAMES[:count] if count != 3 else ()))
    for flag, values in (("--stream", streams), ("--weight", options.weights or streams)):
        if len(values) != count:
            raise FeintError(f"Expected one {flag} for each of the {count} checkpoints, got {len(values)}.")
    defaults = PYSKL_WEIGHTS if SOURCE_VARIANTS[source] == "pyskl" else {}
    if (source, options.network) == ("official", "ctrgcn"):
        defaults = CTRGCN_WEIGHTS
    weights = list(options.weights or [defaults.get(stream, 1.0) if count > 1 else 1.0 for stream in streams])
    return streams, None if set(weights) == {1.0} else weights


def choose_protocol(options: ImportOptions, source: str) -> str | None:
    """Return the `protocol` option in full or, without it, the NTU protocol in the name of a published file."""
    protocol, dataset = options.protocol, DATASETS.get(options.dataset or "")
    if dataset is None or not dataset.protocols:
        return protocol
    if protocol is None:
        words = {word for path in options.checkpoints for word in re.findall("[a-z]+", path.name.lower())}
        named = [name for name in dataset.protocols if name.rstrip("0123456789") in words]
        return named[0] if len(named) == 1 and source != BENCHMARK_SOURCE else None
    for name in dataset.protocols:
        if name in (protocol, f"{protocol}{dataset.class_count}"):
            return name
    raise make_unknown_name_error(f"protocol for {options.dataset},", protocol, dataset.protocols)
