"""Assembling a data set from keypoint files, whose joints, persons, channels and unit are known only once parsed."""

import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from feint import limits
from feint.errors import FeintError, wrap_read_errors
from feint.skeleton.layout import HAND_21, MEDIAPIPE_33, Layout, choose_layout, get_layout
from feint.skeleton.readers.array_layout import MIN_PIXEL_EXTENT, count_channels, infer_channels
from feint.skeleton.readers.base import DIRECTORY_PROTOCOL, Clip, DataOptions, RawDataset, read_clips
from feint.skeleton.readers.detection import sample_files
from feint.skeleton.readers.directories import Labeling, label_files
from feint.skeleton.readers.tracking import DEFAULT_PERSON_LIMIT, EXTRA_BODIES
from feint.storage.atomic import report_write_errors
from feint.storage.cache import get_cache_directory
from feint.storage.class_directories import number_classes

T = TypeVar("T")
OPTION_NAMES = ("frames", "preparation", "protocol", "layout", "image_size", "persons")
MIN_PARALLEL_BYTES = 2**25  # below this, worker startup costs more than it saves
MEDIAPIPE_HIPS = [23, 24]


@dataclass(frozen=True)
class Recording:
    """A parsed clip, with what its file states about it.

    Attributes:
        path: Names the clip. It need not exist: a clip can span many files, or be a part of one.
        motion: The keypoints, of shape (frames, persons, joints, channels), or None to skip the clip.
        reason: As in `Clip`.
        channels: The meaning of the channels, such as "xyc".
        class_index: The class index, from 0.
        class_name: The class name.
        is_test: Whether the clip is in the test split.
        image_size: The video's (width, height) in pixels.
        label_path: The path whose directories give the class and the split, if it is not `path`.
    """

    path: Path
    motion: np.ndarray | None
    reason: str = ""
    channels: str | None = None
    class_index: int | None = None
    class_name: str | None = None
    is_test: bool | None = None
    image_size: tuple[int, int] | None = None
    label_path: Path | None = None


def parse_files(parse: Callable[[Any], T], items: Sequence[Any], files: list[Path]) -> Iterator[T]:
    """Yield `parse(item)` for each item, from worker processes if the estimated size of `files` is large."""
    with wrap_read_errors(files[0].parent, "a data set", OSError):
        sizes = [max(file.stat().st_size, 2048) for file in sample_files(files)]  # opening a file has a fixed cost
    is_large = np.mean(sizes) * len(files) >= MIN_PARALLEL_BYTES
    return read_clips(parse, items, 2 if is_large else len(items) + 1)


def assemble_dataset(
    root: Path,
    recordings: Iterable[Recording | None],
    options: DataOptions,
    *,
    default_layout: str | None = None,
    image_unit: str | None = None,
    notes: Iterable[str] = (),
) -> RawDataset:
    """Infer the metadata of `recordings`, whose motions are buffered on disk so that memory use stays constant.

    Args:
        root: The file or directory that the user named.
        recordings: The parsed clips, with None for each file that is valid but not a clip.
        options: The user's options.
        default_layout: The name of the format's usual layout.
        image_unit: The format's unit, or None to infer it from the coordinates.
        notes: Messages for the user.

    Raises:
        FeintError: If the clips differ in their joints or channels, or if an option is needed to interpret them.
    """
    directory = get_cache_directory("data")
    with report_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        buffer = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115 (closed after the last clip is read)
    try:
        with report_write_errors(directory):
            headers, first, person_count, ignored_count = _buffer_motions(root, recordings, buffer)
        assert first.motion is not None
        joint_count, channel_count = first.motion.shape[2:]

        def iterate_motions() -> Iterator[np.ndarray]:
            return (motion for motion in _load_motions(buffer, len(headers)) if motion is not None)

        model = options.model_inputs
        layout = choose_layout(options.layout, joint_count, first.path, default_layout or model.layout)
        if first.channels and options.channels not in (None, first.channels):
            raise FeintError(f"{first.path} has the channels {first.channels}, but channels={options.channels}.")
        default_channels = "xyz" if layout in (MEDIAPIPE_33, HAND_21) else None
        if model.channels in ("xyz", "xyc") and model.layout and get_layout(model.layout) == layout:
            default_channels = model.channels
        channels = infer_channels(
            options.channels or first.channels, channel_count, iterate_motions(), root, default_channels
        )
        unit = image_unit or _infer_unit(iterate_motions, layout, channels)
        labeling = _label_recordings(root, headers, options)
    except BaseException:
        buffer.close()
        raise
    person_count = options.persons or min(person_count, DEFAULT_PERSON_LIMIT)
    coordinate_count, auxiliary_count = count_channels(channels)
    image_sizes = {header.image_size for header in headers} - {None}
    all_notes = [*labeling.notes, *notes]
    if ignored_count:
        all_notes.append(f"Files that are not clips in this format were ignored: {ignored_count}.")
    if unit is None:
        all_notes.append("The unit of the coordinates is unknown, so budgets are in the files' coordinate units.")
    is_image_unit = unit in ("pixel", "fraction")
    return RawDataset(
        layout,
        labeling.class_names,
        _iterate_clips(buffer, headers, labeling, person_count),
        person_count,
        1.0 if unit == "meter" else None,
        notes=all_notes,
        protocol=labeling.protocol,
        coordinate_count=coordinate_count,
        auxiliary_count=auxiliary_count,
        image_unit=unit if is_image_unit else None,  # type: ignore[arg-type]
        image_size=(image_sizes.pop() if len(image_sizes) == 1 else options.image_size) if is_image_unit else None,
    )


def _buffer_motions(
    root: Path, recordings: Iterable[Recording | None], buffer: IO[bytes]
) -> tuple[list[Recording], Recording, int, int]:
    """Return the recordings without motions, the first with one, the largest person count and the count of None."""
    headers, first, person_count, ignored_count = [], None, 0, 0
    for recording in recordings:
        if recording is None:
            ignored_count += 1
            continue
        if recording.motion is not None:
            first = first or recording
            if _describe_points(recording) != _describe_points(first):
                raise FeintError(
                    f"{recording.path} has {_describe_points(recording)}; expected {_describe_points(first)} as in "
                    f"{first.path}."
                )
            person_count = max(person_count, recording.motion.shape[1])
        pickle.dump(recording.motion, buffer)
        headers.append(replace(recording, motion=None))
    if first is None:
        raise FeintError(f"{root} contains no usable clips: none of its files has a person's keypoints.")
    return headers, first, person_count, ignored_count


def _describe_points(recording: Recording) -> str:
    joint_count, channel_count = np.shape(recording.motion)[2:]  # type: ignore[arg-type]
    return f"{joint_count} joints with {recording.channels or channel_count} channels"


def _load_motions(buffer: IO[bytes], count: int) -> Iterator[Any]:
    buffer.seek(0)
    return (pickle.load(buffer) for _ in range(count))  # an unnamed file that only this process has written


def _iterate_clips(
    buffer: IO[bytes], headers: list[Recording], labeling: Labeling, person_count: int
) -> Iterator[Clip]:
    with buffer:
        motions = _load_motions(buffer, len(headers))
        for header, motion, label, is_test in zip(headers, motions, labeling.labels, labeling.is_test, strict=True):
            if motion is None or label < 0:
                yield Clip(str(header.path), label, is_test, None, header.reason if motion is None else "no label")
            else:
                reason = EXTRA_BODIES if motion[:, person_count:].any() else header.reason
                kept = motion[:, :person_count]
                yield Clip(str(header.path), label, is_test, kept, reason, image_size=header.image_size)


def _infer_unit(iterate_motions: Callable[[], Iterator[np.ndarray]], layout: Layout, channels: str) -> str | None:
    """Return "pixel", "fraction" or "meter", or None if the range of the coordinates fits none of them."""
    if "z" in channels and layout not in (MEDIAPIPE_33, HAND_21):
        return None
    counts, extent, hip_offset = np.zeros(3), 0.0, 0.0
    for motion in iterate_motions():
        coordinates = np.nan_to_num(motion[..., :2].astype(float), posinf=0, neginf=0)
        x = coordinates[..., 0][coordinates.any(-1)]
        counts += x.size, (x >= 0).sum(), (x > MIN_PIXEL_EXTENT).sum()
        extent = max(extent, float(np.median(np.abs(x))) if x.size else 0)
        if layout == MEDIAPIPE_33:
            hip_offset = max(hip_offset, np.abs(coordinates[:, :, MEDIAPIPE_HIPS].mean(2)).max(initial=0))
    total_count, nonnegative_count, large_count = counts
    if nonnegative_count > 0.8 * total_count:  # estimates can lie outside the image
        return "pixel" if large_count > total_count / 2 else "fraction" if extent <= 1.5 else None
    # MediaPipe's world landmarks are in meters from the midpoint of the hips.
    return "meter" if layout == MEDIAPIPE_33 and "z" in channels and hip_offset < 0.05 and extent < 1 else None


def _label_recordings(root: Path, headers: list[Recording], options: DataOptions) -> Labeling:
    """Take classes and splits from the files where they state them, and otherwise from the directories.

    A clip without a class gets the label -1 if other files state theirs.
    """
    directory = root if root.is_dir() else root.parent
    paths = [header.label_path or header.path for header in headers]
    if all(header.is_test is not None for header in headers):
        labeling = label_files(directory, paths, options.replace(protocol=None, automatic_protocol=None))._replace(
            is_test=[bool(header.is_test) for header in headers],
            protocol=options.choose_protocol((DIRECTORY_PROTOCOL,)),
            notes=["The files define the split."],
        )
    else:
        labeling = label_files(directory, paths, options)
    if any(header.class_index is not None for header in headers):
        labels = [-1 if header.class_index is None else header.class_index for header in headers]
        return labeling._replace(class_names=_name_classes(headers, labels, labeling), labels=labels)
    if stated_names := [header.class_name for header in headers if header.class_name]:
        class_names, indices = number_classes(stated_names)
        index_by_name = dict(zip(stated_names, indices, strict=True))
        labels = [index_by_name.get(header.class_name or "", -1) for header in headers]
        return labeling._replace(class_names=class_names, labels=labels)
    return labeling


def _name_classes(headers: list[Recording], labels: list[int], by_directory: Labeling) -> list[str]:
    """Name each class index as the files do, or by its directory if the two correspond one to one."""
    limits.check_limit(limits.MAX_CLASSES, max(labels), "classes", headers[labels.index(max(labels))].path)
    pairs = set(zip(labels, by_directory.labels, strict=True))
    is_one_to_one = len(pairs) == len(set(labels)) == len(by_directory.class_names) > 1
    stated: dict[int, Recording] = {}
    for header, label in zip(headers, labels, strict=True):
        if header.class_name and label >= 0 and stated.setdefault(label, header).class_name != header.class_name:
            raise FeintError(
                f"{header.path} names class {label} '{header.class_name}', but {stated[label].path} names it "
                f"'{stated[label].class_name}'."
            )
    names = {label: by_directory.class_names[index] for label, index in pairs if is_one_to_one}
    names |= {label: str(header.class_name) for label, header in stated.items()}
    return [names.get(label, str(label)) for label in range(max(labels) + 1)]
