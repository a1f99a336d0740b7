"""RobustBenchHAR's archives and saved attacks."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path

from feint.core.reader import match_file_names
from feint.errors import FeintError, wrap_read_errors
from feint.skeleton import layout
from feint.skeleton.readers.array_clips import iterate_clips, make_npz_selector, to_frames_first
from feint.skeleton.readers.arrays import ArrayFile, list_array_keys, to_integers
from feint.skeleton.readers.base import Clip, DataOptions, RawDataset
from feint.skeleton.readers.factory import make_skeleton_reader
from feint.skeleton.readers.hdm05 import HDM05_STEMS
from feint.skeleton.readers.ntu import infer_action_names
from feint.skeleton.readers.parsing import get_single_file


def read_robustbenchhar(root: Path, files: list[Path], options: DataOptions) -> RawDataset:
    """Read classTrain.npz and classTest.npz, or adClassTrain.npz alone, which contains test clips despite its name."""
    split_paths = match_file_names(r"class(Train|Test)\.npz", files) or [
        get_single_file([file for file in files if "preprocess" not in file.name])
    ]
    get_single_file(sorted({file.parent for file in split_paths}))
    key, notes = "clips", []
    if all("oriClips" in list_array_keys(file) for file in split_paths):  # the output of SMART's attack
        key, notes = "oriClips", ["The clean clips in 'oriClips' are read. Those in 'clips' are already perturbed."]
    shape, clips, all_labels = ArrayFile(split_paths[0], key).shape, [], []
    for file in split_paths:
        x, y = ArrayFile(file, key), ArrayFile(file, "classes")
        sizes = (shape[1], 75) if len(shape) == 3 else (3, *shape[2:3], 25, 2)
        labels = to_integers(
            y.read_array(), x.check_shape("(clips, frames, 75) or (clips, 3, frames, 25, 2)", None, *sizes)[0], y
        )
        motions = (row.reshape(-1, 1, 25, 3) if row.ndim == 2 else to_frames_first(row) for row in x.iterate_rows())
        clips.append(iterate_clips(motions, labels, file.name.lower() != "classtrain.npz", x))
        all_labels += labels
    if len(shape) == 5:
        names = infer_action_names(all_labels)
        return RawDataset(layout.NTU, names, chain(*clips), 2, frame_count=shape[2], preparation="paper", notes=notes)
    dataset = _make_hdm05_dataset(chain(*clips), shape[1], match_file_names(r"preprocess_core\.npz", files))
    return replace(dataset, notes=[*notes, *dataset.notes])


def _make_hdm05_dataset(clips: Iterable[Clip], frame_count: int, statistics_paths: list[Path]) -> RawDataset:
    pose, notes = None, ["Without preprocess_core.npz the mean pose is unknown: bones and drawings are not physical."]
    if statistics_paths:
        with wrap_read_errors(statistics_paths[0], "HDM05's statistics"):
            mean, std = (ArrayFile(statistics_paths[0], key).read_array() for key in ("Xmean", "Xstd"))
            pose, notes = tuple(map(tuple, (mean / std).reshape(25, 3).T.tolist())), []
    unit = layout.BENCHMARK_HDM05_METERS_PER_UNIT
    return RawDataset(layout.BENCHMARK_HDM05, HDM05_STEMS, clips, 1, unit, frame_count, removed_pose=pose, notes=notes)


def select_robustbenchhar_files(root: Path, files: list[Path]) -> list[Path]:
    """Select the archives with a `clips` array and, if there are any, HDM05's normalization statistics."""
    archives = make_npz_selector(lambda _, keys: "clips" in keys)(root, files)
    return archives and archives + match_file_names(r"preprocess_core\.npz", files)


def read_saved_attack(root: Path, files: list[Path], options: DataOptions) -> RawDataset:
    """Read the (clips, labels) pair in transfer_adv_data.pt as a test split."""
    from feint.storage.safe_load import load_torch  # imports PyTorch

    path = get_single_file(files)
    contents = load_torch(path)
    with wrap_read_errors(path, "a saved pair of clips and labels"):
        x, y = (tensor.detach().numpy() for tensor in contents)
    if x.ndim != 5 or (x.shape[1], x.shape[3]) != (3, 25) or x.shape[4] > 2:
        raise FeintError(f"{path} has clips of shape {x.shape}; expected (clips, 3, frames, 25, persons).")
    labels = to_integers(y, len(x), f"The labels in {path}")
    clips = iterate_clips(map(to_frames_first, x), labels, True, ArrayFile(path))
    if x.shape[4] == 1:
        return _make_hdm05_dataset(clips, x.shape[2], [])
    return RawDataset(layout.NTU, infer_action_names(labels), clips, 2, frame_count=x.shape[2], preparation="paper")


ROBUSTBENCHHAR = make_skeleton_reader(select_robustbenchhar_files, read_robustbenchhar, (), is_paper_prepared=True)
SAVED_ATTACK = make_skeleton_reader(r"transfer_adv_data\.pt", read_saved_attack, (), is_paper_prepared=True)
