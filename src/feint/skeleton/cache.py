"""The cache of prepared clips. Does not import PyTorch, so that invalid files are rejected quickly."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feint import limits
from feint.core.reader import ReadRequest
from feint.errors import FeintError
from feint.names import escape_surrogates
from feint.skeleton.conversion import ClipConverter
from feint.skeleton.readers.base import AUTOMATIC_PROTOCOLS, DataOptions, RawDataset
from feint.storage.atomic import lock_path, report_write_errors, write_text
from feint.storage.cache import get_cache_directory
from feint.storage.cache_entries import Lease, lock_data_directory, remove_unreferenced_clips
from feint.storage.hashing import get_file_stats, hash_file, hash_json
from feint.storage.locks import reserve_temporary_path

VERSION = 3  # increment when the output of a built-in reader or of the preparation changes


class PreparedClips(NamedTuple):
    """A file of float32 clips, the index that describes them, and the lease that prevents the file's deletion."""

    path: Path
    description: dict[str, Any]
    lease: Lease


def load_or_prepare_clips(
    request: ReadRequest, options: DataOptions, read_raw: Callable[[], RawDataset]
) -> PreparedClips:
    """Return a data set's clips from the cache, preparing them on a miss, and delete superseded copies.

    Clip files are named by their digest, so touching a source file adds no copy. An index is named
    SOURCE.STATE.OPTIONS.DIGEST.json, and supersedes those of the same source in another state.

    Args:
        request: The format, the user's path and the source files.
        options: The validated options.
        read_raw: Parses the source files. Called only on a cache miss.

    Raises:
        FeintError: If the clips are invalid, or the cache cannot be written.
    """
    path, files = request.path, request.files
    directory, ignore_paths = get_cache_directory("data"), [] if options.ignore is None else [options.ignore]
    source_key = hash_json(request.format, [str(source_path.resolve()) for source_path in (path, *ignore_paths)])[:16]
    path_prefix = str(path.absolute())
    file_states = [(name.removeprefix(path_prefix), *state) for name, *state in get_file_stats(files)]
    state_key = hash_json(
        VERSION, request.code_hash, file_states, [state for _, *state in get_file_stats(ignore_paths)]
    )[:16]

    def get_index_prefix(index_options: DataOptions) -> str:
        # Class names can come from the path as the user passed it, before symbolic links are resolved.
        values = index_options.model_dump(exclude={"ignore"})
        if index_options.preparation == "none":
            values["frames"] = index_options.padded_frame_count
        options_key = hash_json(os.path.normpath(path.absolute()), values)[:16]
        return f"{source_key}.{state_key}.{options_key}"

    with lock_path(directory / f"{hash_json(get_index_prefix(options))}.json"):
        clips = _load_cached_clips(directory, get_index_prefix(options))
        if clips is None:
            clips = _prepare_and_publish_clips(read_raw(), path, options, directory)
            index = clips.description
            # A model trained on these clips requests them with the resolved options, which must be a cache hit.
            resolved = options.inherit_protocol(index["protocol"]).replace(joint_names=index["joint_names"])
            if options.preparation == "none":
                resolved = resolved.replace(frames=index["domain"]["frames"])
            for prefix in {get_index_prefix(options), get_index_prefix(resolved)}:
                write_text(directory / f"{prefix}.{index['digest']}.json", json.dumps([hash_json(index), index]))
    for index_path in directory.glob(f"{source_key}.*.json"):
        if not index_path.name.startswith(f"{source_key}.{state_key}."):
            with suppress(OSError):  # already deleted, or another user's file
                index_path.unlink()
    remove_unreferenced_clips(directory)
    return clips


def _load_cached_clips(directory: Path, index_prefix: str) -> PreparedClips | None:
    for index_path in directory.glob(f"{index_prefix}.*.json"):
        with suppress(OSError, ValueError, TypeError):  # absent or corrupt
            checksum, index = json.loads(index_path.read_bytes())
            if checksum == hash_json(index):
                clips_path = directory / f"{index['digest']}.clips"
                with lock_data_directory(directory):
                    lease = Lease(clips_path)
                if hash_file(clips_path) == index["digest"]:
                    return PreparedClips(clips_path, index, lease)
    return None


def _prepare_and_publish_clips(
    raw_dataset: RawDataset, path: Path, options: DataOptions, directory: Path
) -> PreparedClips:
    with report_write_errors(directory), reserve_temporary_path(directory, ".clips") as temporary_path:
        index = _write_prepared_clips(raw_dataset, path, options, temporary_path)
        clips_path = directory / f"{index['digest']}.clips"
        with lock_data_directory(directory):
            lease = Lease(clips_path)
        if not clips_path.exists() or hash_file(clips_path) != index["digest"]:  # a valid file may have readers
            temporary_path.replace(clips_path)
    return PreparedClips(clips_path, index, lease)


def _write_prepared_clips(
    raw_dataset: RawDataset, path: Path, options: DataOptions, clips_path: Path
) -> dict[str, Any]:
    limits.check_limit(limits.MAX_BODIES, raw_dataset.person_count, "persons", path)
    converter = ClipConverter(raw_dataset, options)
    converter.check_frame_count(converter.frame_count or 1, path)
    labels, is_test, names, frame_counts, image_sizes, digest = [], [], [], [], [], hashlib.sha256()
    # The count, sum and sum of squares of the nonzero training values.
    moments = np.zeros((3, converter.channel_count, raw_dataset.layout.joint_count))
    root_prefix = str(path if path.is_dir() else path.parent).rstrip(os.sep) + os.sep
    root_pattern = re.compile(rf"(?<!\S){re.escape(root_prefix)}")
    with clips_path.open("wb") as file:
        for clip in raw_dataset.clips:
            if (array := converter.convert_clip(clip)) is None:
                continue
            file.write(array.data)
            digest.update(array.data)
            labels.append(int(clip.label))  # NumPy scalars are not JSON-serializable
            is_test.append(bool(clip.is_test))
            names.append(escape_surrogates(clip.source_name or root_pattern.sub("", clip.name, count=1)))
            frame_counts.append(array.shape[1])
            image_sizes.append(converter.get_source_size(clip))
            if not clip.is_test:
                first_person = array[..., 0].astype(np.float64)
                moments += [(first_person != 0).sum(1), first_person.sum(1), np.square(first_person).sum(1)]
        if not labels:
            raise FeintError(f"{path} contains no usable clips. Skipped: {json.dumps(converter.skipped)}.")
        class_names = _resolve_class_names(raw_dataset, labels, path)
    domain = converter.describe_domain(max(frame_counts))
    if not all(is_test):
        mean, square = moments[1:] / moments[0].clip(1)
        domain |= {"mean_pose": _round_pose(mean), "spread": _round_pose(np.sqrt((square - mean**2).clip(0)))}
    notes = list(raw_dataset.notes)
    if raw_dataset.protocol in AUTOMATIC_PROTOCOLS:
        notes += _describe_split_gaps(class_names, labels, is_test)
    return {
        "digest": digest.hexdigest()[:32],
        "domain": domain,
        "labels": labels,
        "is_test": is_test,
        "names": names,
        "frame_counts": frame_counts if converter.is_raw else None,
        "image_sizes": image_sizes if any(image_sizes) else None,
        "class_names": class_names,
        "protocol": raw_dataset.protocol,
        "joint_names": list(raw_dataset.joint_names),
        "remarks": {"skipped": dict(converter.skipped), "repaired": dict(converter.repaired), "notes": notes},
    }


def _describe_split_gaps(class_names: list[str], labels: list[int], is_test: list[bool]) -> list[str]:
    """Report what an automatic split of few clips leaves empty. Filling a gap would make the split unstable."""
    remedy = "Add clips, or define the split with train/ and test/ directories or in the annotation file."
    if not any(is_test):
        return [f"The automatic split chose none of the {len(labels)} clips for testing. {remedy}"]
    untrained = set(labels) - {label for label, test in zip(labels, is_test, strict=True) if not test}
    names = ", ".join(class_names[label] for label in sorted(untrained))
    return [f"The automatic split left no training clip in these classes: {names}. {remedy}"] if untrained else []


def _resolve_class_names(raw_dataset: RawDataset, labels: list[int], path: Path) -> list[str]:
    limits.check_limit(limits.MAX_CLASSES, max(labels), "classes", path)
    names = [] if raw_dataset.class_names is None else [str(name) for name in raw_dataset.class_names]
    names = names or [str(label) for label in range(max(labels) + 1)]
    if min(labels) < 0 or max(labels) >= len(names):
        raise FeintError(
            f"{path} has labels from {min(labels)} to {max(labels)}, but {len(names)} classes. Labels count from 0."
        )
    return [escape_surrogates(name) for name in names]


def _round_pose(pose: np.ndarray) -> list[list[float]]:
    return [[float(f"{value:.5g}") for value in axis] for axis in pose]
