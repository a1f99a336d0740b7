"""The arrays that the ST-GCN, 2s-AGCN, MS-G3D and CTR-GCN repositories write."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from feint.core.reader import match_file_names
from feint.errors import FeintError, wrap_read_errors
from feint.skeleton import layout
from feint.skeleton.readers.array_clips import (
    choose_channels,
    is_ctrgcn_file,
    is_in_pixels,
    iterate_clips,
    make_npz_selector,
    sample_points,
    to_frames_first,
)
from feint.skeleton.readers.array_layout import count_channels
from feint.skeleton.readers.arrays import ArrayFile, list_array_keys, to_integers
from feint.skeleton.readers.base import Clip, DataOptions, RawDataset
from feint.skeleton.readers.factory import make_skeleton_reader
from feint.skeleton.readers.ntu import infer_action_names, list_action_names
from feint.skeleton.readers.parsing import ORIGIN_OFFSET, get_single_file
from feint.storage.safe_pickle import load_pickle

CTRGCN_PROTOCOLS = {"cs": "xsub", "csub": "xsub", "cv": "xview", "cset": "xset"}  # as in NTU60_CS.npz
ARRAY_PATTERN = r"(.*_)?(train|val|test)_(data|data_joint|joint)\.npy"
CLIP_AXES = "(clips, channels, frames, joints, persons)"


def select_agcn_files(root: Path, files: list[Path]) -> list[Path]:
    """Select the 5-D joint arrays and their label files. Bone and motion arrays are derived from them."""
    arrays = [file for file in match_file_names(ARRAY_PATTERN, files) if len(ArrayFile(file).shape) == 5]
    return arrays + [path for path in map(_find_label_path, arrays) if path.is_file()]


def _split_array_name(path: Path) -> tuple[str, str]:
    """Return the prefix and the split of an array's file name, in lower case."""
    prefix, split, _ = re.findall(ARRAY_PATTERN, path.name.lower())[0]
    return prefix, split


def _find_label_path(array_path: Path) -> Path:
    stem = "".join(_split_array_name(array_path))
    paths = match_file_names(rf"{re.escape(stem)}_labels?\.(pkl|npy)", sorted(array_path.parent.iterdir()))
    return paths[-1] if paths else array_path.with_name(f"{stem}_label.pkl")


def _read_labels(path: Path, clip_count: int) -> tuple[list[str] | None, list[int]]:
    """Return the sample names, if there are any, and the labels."""
    contents = ArrayFile(path).read_array() if path.suffix.lower() == ".npy" else load_pickle(path)
    with wrap_read_errors(path, "labels, or a pair of names and labels"):
        names, labels = (
            contents if len(contents) == 2 and np.ndim(contents[0]) and path.suffix != ".npy" else ((), contents)
        )
    has_names = len(names) == clip_count
    return list(map(str, names)) if has_names else None, to_integers(labels, clip_count, f"The labels in {path}")


def read_agcn(root: Path, files: list[Path], options: DataOptions) -> RawDataset:
    """Read `SPLIT_data[_joint].npy` arrays with their labels.

    2s-AGCN's NTU arrays are centered, rotated and looped, so the `paper` preparation only subsamples them. All other
    arrays are raw clips.
    """
    paths = sorted(match_file_names(ARRAY_PATTERN, files), key=lambda path: "_joint" in path.name.lower())
    get_single_file(sorted({path.parent / _split_array_name(path)[0] for path in paths}))
    arrays, notes = {_split_array_name(path)[1]: ArrayFile(path) for path in paths}, []
    if "val" in arrays and "test" in arrays:
        notes.append(f"The test split is 'val'. To use {arrays.pop('test').path.name} instead, pass its path.")
    first = max(arrays.values(), key=lambda x: x.shape[0])
    _, channel_count, _, joint_count, person_count = first.shape
    if channel_count not in (2, 3, 4):
        raise FeintError(f"{first} has shape {first.shape}; expected {CLIP_AXES} with 2 to 4 channels.")
    clips, all_labels = [], []
    for split, x in arrays.items():
        x.check_shape(f"{CLIP_AXES} as in {first}", None, channel_count, None, joint_count, person_count)
        names, labels = _read_labels(_find_label_path(x.path), x.shape[0])
        clips.append(iterate_clips(map(to_frames_first, x.iterate_rows()), labels, split != "train", x, names))
        all_labels += labels
    dataset = _describe_arrays(first, options, chain(*clips), notes)
    if dataset.layout != layout.NTU or dataset.coordinate_count != 3:
        return _convert_raw_arrays(dataset, first, options)
    directory_name = first.path.absolute().parent.name.lower()
    protocol = directory_name if directory_name in CTRGCN_PROTOCOLS.values() else None
    dataset = replace(dataset, class_names=infer_action_names(all_labels), metres_per_unit=1.0, protocol=protocol)
    if not _is_paper_prepared(first, options):
        return _convert_raw_arrays(dataset, first, options)
    frame_count = (options.padded_frame_count or first.shape[2]) if options.preparation == "none" else options.frames
    return replace(
        dataset,
        clips=(replace(clip, motion=_subsample_frames(clip, frame_count)) for clip in dataset.clips),
        frame_count=frame_count,
        preparation="paper",
        notes=[*notes, "The arrays already have the 'paper' preparation, so no other applies."],
    )


def _describe_arrays(x: ArrayFile, options: DataOptions, clips: Iterator[Clip], notes: list[str]) -> RawDataset:
    """Infer the layout, the channels and the unit."""
    _, channel_count, _, joint_count, person_count = x.shape
    points = sample_points(map(to_frames_first, x.iterate_rows()))
    if options.layout is None and all(known.joint_count != joint_count for known in layout.LAYOUTS.values()):
        tree = layout.Layout(parents=(-1, *[0] * (joint_count - 1)))
        notes.append(
            f"No named layout has {joint_count} joints, so each joint's parent is joint 0: bones and drawings are not "
            "physical. To define the tree, save the clips in an .npz file with `parents`."
        )
    else:
        default = options.model_inputs.layout or ("body25" if is_in_pixels(points, "xy") else "ntu25")
        tree = layout.choose_layout(options.layout, joint_count, x, default)
    channels = choose_channels(points, channel_count, tree, options, x)
    coordinate_count, auxiliary_count = count_channels(channels)
    return RawDataset(
        tree,
        None,
        clips,
        person_count,
        metres_per_unit=None,
        notes=notes,
        coordinate_count=coordinate_count,
        auxiliary_count=auxiliary_count,
        image_unit="pixel" if is_in_pixels(points, channels) else None,
    )


def _is_paper_prepared(x: ArrayFile, options: DataOptions) -> bool:
    """Judge by the centered spine joint, or by 2s-AGCN's file name unless raw clips are requested."""
    if x.path.name.lower().endswith("_data_joint.npy") and options.preparation != "none":
        return True
    return all(np.abs(row[:, :, 1, 0]).max(initial=0) < 1e-6 for row in islice(x.iterate_rows(), 16))


def _subsample_frames(clip: Clip, frame_count: int) -> np.ndarray | None:
    if clip.motion is None or not len(clip.motion):
        return None
    return clip.motion[np.arange(frame_count) * len(clip.motion) // frame_count]


def _convert_raw_arrays(dataset: RawDataset, x: ArrayFile, options: DataOptions) -> RawDataset:
    """Remove the padding. For a model that takes image coordinates, also undo the centering of Kinetics arrays."""
    is_kinetics = dataset.layout == layout.COCO_18 and dataset.coordinate_count == 2 and dataset.image_unit is None
    is_restored = is_kinetics and options.model_inputs.image_unit is not None
    is_restored = is_restored and bool((sample_points(map(to_frames_first, x.iterate_rows()))[:, :2] < -0.1).any())
    y_sign = -1 if "_joint" in x.path.name.lower() else 1  # 2s-AGCN and MS-G3D negate y, and ST-GCN does not

    def convert_clip(clip: Clip) -> Clip:
        motion = _trim_padding(np.array(clip.motion, np.float32))
        if is_restored:
            motion[..., :2] = (motion[..., :2] * (1, y_sign) + 0.5) * motion.any(-1, keepdims=True)
        return replace(clip, motion=motion)

    dataset = replace(dataset, clips=map(convert_clip, dataset.clips))
    if not is_restored:
        return dataset
    note = "The arrays are centered as for Kinetics, and are converted back to fractions of the image."
    return replace(dataset, image_unit="fraction", notes=[*dataset.notes, note])


def _trim_padding(motion: np.ndarray) -> np.ndarray:
    return motion[: len(np.trim_zeros(np.count_nonzero(motion, axis=(1, 2, 3)), "b"))]


def read_ctrgcn(root: Path, files: list[Path], options: DataOptions) -> RawDataset:
    """Read CTR-GCN's archive of (clips, frames, 150) arrays and one-hot labels."""
    path, clips = get_single_file(files), []
    for split in ("train", "test") if "x_train" in list_array_keys(path) else ("test",):
        x, y = ArrayFile(path, f"x_{split}"), ArrayFile(path, f"y_{split}")
        clip_count = x.check_shape("(clips, frames, 150)", None, None, 150)[0]
        class_count = y.check_shape("one-hot labels", clip_count, None)[1]
        motions = (_unpack_ctrgcn(row, options.preparation == "none") for row in x.iterate_rows())
        clips.append(iterate_clips(motions, [int(row.argmax()) for row in y.iterate_rows()], split == "test", x))
    protocol = CTRGCN_PROTOCOLS.get(path.stem.lower().rpartition("_")[2])
    return RawDataset(layout.NTU, list_action_names(class_count), chain(*clips), 2, protocol=protocol)


def _unpack_ctrgcn(row: np.ndarray, is_raw: bool) -> np.ndarray:
    motion = _trim_padding(row.reshape(-1, 2, 25, 3).astype(float))
    if not is_raw and np.array_equal(motion[:, 0], motion[:, 1]):  # NTU 120 duplicates a single actor
        motion[:, 1] = 0
    # CTR-GCN's centering leaves one present joint at 0. A constant offset distinguishes it from a missing joint.
    is_present = np.asarray(motion.any(-1, keepdims=True))
    is_present[:1, 0, 1] = is_present[:1, 0].any()
    return motion + is_present * (ORIGIN_OFFSET if is_raw else 1)


AGCN = make_skeleton_reader(select_agcn_files, read_agcn, ("frames", "preparation", "layout", "channels", "image_size"))
CTRGCN = make_skeleton_reader(make_npz_selector(is_ctrgcn_file), read_ctrgcn)
