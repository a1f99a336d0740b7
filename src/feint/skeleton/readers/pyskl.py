"""The annotation pickles of pyskl and MMAction2."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feint import limits
from feint.errors import FeintError, wrap_read_errors
from feint.skeleton import layout
from feint.skeleton.readers.array_clips import choose_channels, is_in_pixels, sample_points
from feint.skeleton.readers.array_layout import count_channels
from feint.skeleton.readers.arrays import to_integers
from feint.skeleton.readers.base import LEGACY_PROTOCOL, Clip, DataOptions, RawDataset, is_test_name
from feint.skeleton.readers.factory import make_skeleton_reader
from feint.skeleton.readers.ntu import PROTOCOLS as NTU_PROTOCOLS
from feint.skeleton.readers.ntu import infer_action_names
from feint.skeleton.readers.parsing import get_single_file
from feint.storage.class_directories import IS_TEST
from feint.storage.safe_pickle import load_pickle

DEFAULT_IMAGE_SHAPE = (1080, 1920)  # pyskl's, for a record without `img_shape`
MAX_MISSING_CONFIDENCE = 0.01
FILE_PROTOCOL = "files"


class Record(NamedTuple):
    """One annotation, its pickle, and whether that pickle contains nothing else."""

    fields: dict[str, Any]
    path: Path
    is_bare: bool

    @property
    def name(self) -> str | None:
        """The name by which a split lists the record."""
        name = self.fields.get("filename") or self.fields.get("frame_dir")
        return str(name) if name else None


def read_pyskl(root: Path, files: list[Path], options: DataOptions) -> RawDataset:
    """Read one annotation file, the lists of a training and a test split, or one record per file."""
    records, splits = _load_records(root, files)
    source = files[0] if len(files) == 1 else root
    with wrap_read_errors(source, "pyskl or MMAction2 annotations"):
        is_test, protocol, note = _assign_splits(root, records, splits, options)
        labels = to_integers([record.fields["label"] for record in records], None, f"The labels in {source}")
        dataset, channels = _describe_records(records, options, source)
    is_raw = options.preparation == "none"
    clips = (
        _make_clip(record, index, label, test, channels, is_raw)
        for index, (record, label, test) in enumerate(zip(records, labels, is_test, strict=True))
    )
    if dataset.layout == layout.NTU and channels == "xyz":
        dataset = replace(dataset, class_names=infer_action_names(labels), metres_per_unit=1.0)
    return replace(dataset, clips=clips, notes=[note, *dataset.notes], protocol=protocol)


def _load_records(root: Path, files: list[Path]) -> tuple[list[Record], Any]:
    """Return the records of all files, and the `split` entry of a single file."""
    records, splits, list_paths = [], None, dict[bool | None, list[Path]]()
    for path in files:
        contents = load_pickle(path)
        with wrap_read_errors(path, "pyskl or MMAction2 annotations"):
            is_bare = isinstance(contents, dict) and "annotations" not in contents and "label" in contents
            if isinstance(contents, dict) and not is_bare:
                contents, splits = contents["annotations"], contents.get("split")
            file_records = [Record(fields, path, is_bare) for fields in ([contents] if is_bare else contents)]
            if not file_records or any(np.ndim(record.fields.get("keypoint")) != 4 for record in file_records):
                raise FeintError(
                    f"{path} has no (persons, frames, joints, axes) keypoints. Kinetics files are not supported."
                )
        records += file_records
        if not is_bare:  # at most one list for each split
            is_test = None if splits else _is_test_path(root, path)
            list_paths.setdefault(is_test, []).append(path)
            get_single_file(files if is_test is None else list_paths[is_test])
    return records, splits


def _is_test_path(root: Path, path: Path) -> bool | None:
    """Return the split that a word of the file's name, or else a directory below `root`, states."""
    directories = () if path == root else path.relative_to(root).parts[:-1]
    words = [*map(str.lower, directories), *re.split(r"[^a-z]+", path.stem.lower())]
    return next((IS_TEST[word] for word in reversed(words) if word in IS_TEST and word != "fit"), None)


def _assign_splits(
    root: Path, records: list[Record], splits: dict[str, Any] | None, options: DataOptions
) -> tuple[list[bool | None], str, str]:
    """Return whether each record is a test clip (None if it is in neither split), the protocol and a note."""
    if splits:
        return _apply_split_lists(records, splits, options)
    by_path = {path: _is_test_path(root, path) for path in {record.path for record in records}}
    if len(records) == 1 and records[0].is_bare:
        by_path = {records[0].path: True}
    # A model whose data were split automatically may have been trained on a part of a lone test file.
    is_automatic = (options.protocol or options.automatic_protocol) not in (None, FILE_PROTOCOL)
    is_automatic = is_automatic and len(by_path) == 1 and not records[0].is_bare
    if None not in by_path.values() and any(by_path.values()) and not is_automatic:
        protocol = options.choose_protocol((FILE_PROTOCOL,))
        return [by_path[record.path] for record in records], protocol, "The split follows the file names."
    if options.protocol == FILE_PROTOCOL:
        options = options.replace(protocol=None)
    if (protocol := options.choose_automatic_protocol()) == LEGACY_PROTOCOL:
        note = "No split is defined: every fifth clip is a test clip."
        return [index % 5 == 4 for index in range(len(records))], protocol, note
    note = "No split is defined, so about a fifth of the clips, chosen by name, are test clips."
    keys = (
        record.name or hashlib.sha256(np.asarray(record.fields["keypoint"]).tobytes()).hexdigest() for record in records
    )
    return list(map(is_test_name, keys)), protocol, note


def _apply_split_lists(
    records: list[Record], splits: dict[str, Any], options: DataOptions
) -> tuple[list[bool | None], str, str]:
    lists: dict[str, dict[str, Any]] = {}  # by protocol, then by split
    for key, names in splits.items():
        if match := re.fullmatch(r"(.*?)_?(train|test|val)(?:ing|idation|id)?(.*)", key.lower()):
            lists.setdefault(match[1] + match[3] or "default", {})[match[2]] = names
    if not lists:
        raise ValueError(f"expected 'split' to have a train, val or test entry, got {list(splits)}")
    if options.protocol not in lists and options.protocol in NTU_PROTOCOLS:
        options = options.replace(protocol=options.protocol.rstrip("0126"))
    protocol = options.choose_protocol(sorted(lists, key=lambda name: ("train" not in lists[name], name != "xsub")))
    chosen = lists[protocol]
    is_test = dict.fromkeys(map(str, chosen.get("train", ())), False)
    is_test |= dict.fromkeys(map(str, chosen.get("test", chosen.get("val", ()))), True)
    return [is_test.get(record.name or "") for record in records], protocol, f"Protocol: {protocol}."


def _describe_records(records: list[Record], options: DataOptions, source: Path) -> tuple[RawDataset, str]:
    """Return a data set without clips, and the channels that its clips will have."""
    joint_count, axis_count = np.shape(records[0].fields["keypoint"])[2:]
    if axis_count not in (2, 3, 4):
        raise FeintError(f"{source} has {axis_count} values for each joint; expected 2 to 4.")
    points = sample_points(np.asarray(record.fields["keypoint"]) for record in records)
    model, notes = options.model_inputs, []
    default_layout = model.layout or ("ntu25" if axis_count == 3 and not is_in_pixels(points, "xy") else None)
    if (joint_count, axis_count) == (25, 3) and default_layout is None:
        default_layout = "body25" if choose_channels(points, 3, None, options, source) == "xyc" else "ntu25"
    tree = layout.choose_layout(options.layout, joint_count, source, default_layout)
    if axis_count > 2:
        channels = choose_channels(points, axis_count, tree, options, source)
    else:
        has_scores = any(record.fields.get("keypoint_score") is not None for record in records)
        is_model_2d = model.channels in ("xy", "xyc") or (model.channels == "xyz" and tree == layout.COCO)
        channels = options.channels or (model.channels if is_model_2d else None) or ("xyc" if has_scores else "xy")
        if channels == "xyzc":
            raise FeintError(f"{source} has 2-D keypoints; expected channels to be xy, xyc or xyz, got xyzc.")
        if channels == "xyz":
            notes.append("Each image axis is mapped to [-1, 1], and the third coordinate is 0.")
    is_pixel = is_in_pixels(points, channels)
    image_size = None
    if is_pixel and options.image_size is None and all(record.fields.get("img_shape") is None for record in records):
        if all("img_shape" not in record.fields for record in records):
            image_size = DEFAULT_IMAGE_SHAPE[::-1]
        assumption = "it is unknown" if image_size is None else "pyskl's default of 1920x1080 is assumed"
        notes.append(f"The records state no image size, so {assumption}. Set it with the data option `image_size`.")
    coordinate_count, auxiliary_count = count_channels(channels)
    dataset = RawDataset(
        tree,
        None,
        (),
        person_count=2,
        metres_per_unit=None,
        notes=notes,
        coordinate_count=coordinate_count,
        auxiliary_count=auxiliary_count,
        image_unit="pixel" if is_pixel else None,
        image_size=image_size,
    )
    return dataset, channels


def _make_clip(record: Record, index: int, label: int, is_test: bool | None, channels: str, is_raw: bool) -> Clip:
    source_name = record.name or (record.path.stem if record.is_bare else f"{record.path.stem}/{index}")
    name, fields = f"{source_name} in {record.path}", record.fields
    if is_test is None:
        return Clip(name, label, False, None, "in neither split")
    with wrap_read_errors(name, "keypoints"):
        limits.check_limit(limits.MAX_CLIP_VALUES, np.size(fields["keypoint"]), "values", name)
        points, image_size = np.asarray(fields["keypoint"], dtype=float), None
        if fields.get("img_shape") is not None:
            height, width = map(int, fields["img_shape"][:2])
            image_size = width, height
        if points.shape[-1] == 2:
            points = _convert_2d_points(points, fields.get("keypoint_score"), image_size, channels, is_raw)
    reason = "spurious or extra bodies" if len(points) > 2 else ""
    return Clip(name, label, is_test, points[:2].swapaxes(0, 1), reason, image_size, source_name)


def _convert_2d_points(
    points: np.ndarray, scores: Any, image_size: tuple[int, int] | None, channels: str, is_raw: bool
) -> np.ndarray:
    """Append the confidence ("xyc"), or normalize and append a zero depth as versions up to 0.3.1 did ("xyz")."""
    is_present = points.any(-1)
    scores = np.broadcast_to(np.asarray(is_present if scores is None else scores), is_present.shape)
    is_present = (is_present & (scores > MAX_MISSING_CONFIDENCE))[..., None]
    if channels == "xyz":
        normalized_points = (2 * points / np.array(image_size or DEFAULT_IMAGE_SHAPE[::-1]) - 1) * is_present
        return np.pad(normalized_points, ((0, 0), (0, 0), (0, 0), (0, 1)))
    points = np.concatenate([points, scores[..., None]], -1) if channels == "xyc" else points
    return points if is_raw else points * is_present


PYSKL = make_skeleton_reader(
    r".*\.(pkl|pickle)",
    read_pyskl,
    ("frames", "preparation", "protocol", "layout", "channels", "image_size"),
    legacy_protocol=LEGACY_PROTOCOL,
)
