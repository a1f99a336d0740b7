"""ASF/AMC data sets: HDM05, or class directories."""

import re
from pathlib import Path

from feint.core.reader import match_file_names
from feint.errors import FeintError
from feint.skeleton.layout import Layout
from feint.skeleton.readers.acclaim import Skeleton, read_amc, read_asf
from feint.skeleton.readers.base import LEGACY_PROTOCOL, Clip, DataOptions, RawDataset, read_clips
from feint.skeleton.readers.directories import MIN_PARALLEL_FILE_COUNT, OPTION_NAMES, label_files
from feint.skeleton.readers.factory import make_skeleton_reader
from feint.skeleton.readers.hdm05 import HDM05_NAME_PATTERN, HDM05_STEMS, HDM05_TEST_ACTORS, get_hdm05_class
from feint.skeleton.readers.joints import JointTree
from feint.skeleton.readers.parsing import check_unique_names
from feint.storage.class_directories import count_common_parents
from feint.storage.discovery import list_files


def select_acclaim_files(root: Path, files: list[Path]) -> list[Path]:
    """Select the AMC files and their ASF files, which may be up to two directories above them, or in asf/ there."""
    motion_paths = match_file_names(r".*\.amc", files)
    skeletons = match_file_names(r".*\.asf", files) if motion_paths else []
    for directory in motion_paths[0].absolute().parents[:3] if motion_paths else ():
        skeletons = skeletons or match_file_names(
            r".*\.asf", [*sorted(directory.iterdir()), *list_files(directory / "asf")]
        )
    return motion_paths + skeletons


def read_acclaim(root: Path, files: list[Path], options: DataOptions) -> RawDataset:
    """Read AMC files, labeled by their HDM05 names or else by their directories."""
    motion_paths = match_file_names(r".*\.amc", files)
    skeletons = {file: read_asf(file) for file in match_file_names(r".*\.asf", files)}
    name_matches = [re.fullmatch(HDM05_NAME_PATTERN, file.name, re.IGNORECASE) for file in motion_paths]
    if any(name_matches):
        protocol = options.choose_protocol(("present", "65"))
        check_unique_names((file.name, file) for file in motion_paths)
        classes = [get_hdm05_class(match[2]) if match else None for match in name_matches]
        names = [stem for stem in HDM05_STEMS if protocol == "65" or stem in classes]
        labels = [-1 if name is None else names.index(name) for name in classes]
        is_test = [bool(match and match[1].lower() in HDM05_TEST_ACTORS) for match in name_matches]
        notes = ["Actors mm and tr are the test split."]
    else:
        names, labels, is_test, protocol, notes = label_files(root, motion_paths, options)
    skeleton_paths = {
        file: _find_skeleton_path(file, skeletons)
        for file, label in zip(motion_paths, labels, strict=True)
        if label >= 0
    }
    trees = {
        path: JointTree(tuple(skeletons[path].bones), skeletons[path].parents, path) for path in skeleton_paths.values()
    }
    if not trees:
        raise FeintError(f"{root} has no cut of a known HDM05 class. Expected names like HDM_bd_walk_001_120.amc.")
    expected = next(iter(trees.values())).reorder(options.joint_names)
    aligned = {path: (skeletons[path], tree.align_to(expected)) for path, tree in trees.items()}
    jobs = [
        (file, aligned[skeleton_paths[file]] if label >= 0 else None, label, test)
        for file, label, test in zip(motion_paths, labels, is_test, strict=True)
    ]
    layout = _make_layout([name.lower() for name in expected.names], expected.parents)
    clips = read_clips(_read_clip, jobs, MIN_PARALLEL_FILE_COUNT)
    return RawDataset(layout, names, clips, notes=notes, protocol=protocol, joint_names=expected.names)


def _find_skeleton_path(motion_path: Path, skeletons: dict[Path, Skeleton]) -> Path:
    """Match HDM_bd_*.amc to HDM_bd.asf, and 02_01.amc to 02.asf. Ties go to the nearest directory."""
    matches = [file for file in skeletons if f"{motion_path.stem}_".lower().startswith(f"{file.stem}_".lower())]
    if not matches:
        raise FeintError(f"{motion_path} has no skeleton: expected an .asf file whose stem is a prefix of its name.")
    directories = motion_path.absolute().parent.parts

    def rank_skeleton(file: Path) -> tuple[int, int, bool]:
        common_depth = count_common_parents([directories, file.absolute().parent.parts])
        return len(file.stem), common_depth, common_depth == len(file.absolute().parent.parts)

    return max(matches, key=rank_skeleton)


def _read_clip(job: tuple[Path, tuple[Skeleton, list[int]] | None, int, bool]) -> Clip:
    path, aligned_skeleton, label, is_test = job
    if aligned_skeleton is None:
        return Clip(str(path), label, is_test, None, "not a cut of a known class")
    skeleton, joint_indices = aligned_skeleton
    return Clip(str(path), label, is_test, read_amc(path, skeleton)[:, None, joint_indices])


def _make_layout(names: list[str], parents: tuple[int, ...]) -> Layout:
    def find_joints(*joint_names: str) -> list[int]:
        return [names.index(name) for name in joint_names if name in names]

    upright, across = find_joints("root", "thorax"), find_joints("lclavicle", "rclavicle")
    return Layout(
        parents=parents,
        spine=tuple(find_joints("root", "lowerback", "upperback", "thorax", "lowerneck", "upperneck", "head")),
        upright=(upright[0], upright[1]) if len(upright) == 2 else None,
        across=(across[0], across[1]) if len(across) == 2 else None,
    )


ACCLAIM = make_skeleton_reader(select_acclaim_files, read_acclaim, OPTION_NAMES, legacy_protocol=LEGACY_PROTOCOL)
