"""Class directories with one `.npy` array for each clip."""

import math
from collections.abc import Iterator
from pathlib import Path

from feint import limits
from feint.core.reader import match_file_names
from feint.errors import FeintError
from feint.names import normalize_name
from feint.skeleton.layout import get_layout
from feint.skeleton.readers.array_layout import find_fitting_orders, infer_axes, to_motion
from feint.skeleton.readers.arrays import ArrayFile
from feint.skeleton.readers.base import DataOptions, RawDataset
from feint.skeleton.readers.detection import prefer_to_images, sample_files
from feint.skeleton.readers.factory import make_skeleton_reader
from feint.skeleton.readers.recordings import OPTION_NAMES, Recording, assemble_dataset
from feint.storage.class_directories import IS_TEST
from feint.storage.discovery import filter_images

MAX_INFERRED_PERSON_COUNT = 4  # a longer axis may as well count clips


def read_npy_clips(root: Path, files: list[Path], options: DataOptions) -> RawDataset:
    """Read one clip from each file. All files have the same axis order."""
    arrays = [ArrayFile(file) for file in files]
    joint_count = get_layout(options.layout).joint_count if options.layout else None
    shapes = {array.shape: array for array in reversed(arrays) if 0 not in array.shape}
    if not shapes:
        raise FeintError(f"{root} contains no usable clips: its arrays are empty.")
    # If no order fits a file even on its own, the error names that file.
    invalid = [array for shape, array in shapes.items() if not find_fitting_orders(options.axes, {shape}, joint_count)]
    source, source_shapes = (invalid[-1], [invalid[-1].shape]) if invalid else (f"The data in {root}", list(shapes))
    axes, _, channel_count = infer_axes(options.axes, source_shapes, source, joint_count=joint_count)

    def iterate_recordings() -> Iterator[Recording]:
        for array in arrays:
            if array.shape not in shapes:
                yield Recording(array.path, None, "no body")
                continue
            limits.check_limit(limits.MAX_CLIP_VALUES, math.prod(array.shape), "values", array)
            values = array.read_array()
            if values.dtype.kind not in "iuf":
                raise FeintError(f"{array} has dtype {values.dtype}; expected numbers.")
            motion = to_motion(values, axes, channel_count)
            if options.axes is None and motion.shape[1] > MAX_INFERRED_PERSON_COUNT:
                raise FeintError(
                    f"{array} has shape {array.shape}, whose axis of size {motion.shape[1]} may count persons or "
                    f"clips. Expected one clip in each file; if it counts persons, set the data option axes={axes}."
                )
            yield Recording(array.path, motion)

    return assemble_dataset(root, iterate_recordings(), options, notes=[f"The axis order is {axes}."])


def _has_clip_shape(files: list[Path]) -> bool:
    for file in sample_files(files):
        try:
            if find_fitting_orders(None, {ArrayFile(file).shape}, None):
                return True
        except FeintError:  # reported with the file's name if the format is selected
            continue
    return False


def _is_in_class_directories(files: list[Path]) -> bool:
    return len({normalize_name(file.parent.name) for file in files} - set(IS_TEST)) > 1


def _select_files(root: Path, files: list[Path]) -> list[Path]:
    candidates = match_file_names(r".*\.npy", files)
    # Among images, arrays are clips only if both their shapes and their directories fit.
    combine = any if candidates and len(candidates) > len(filter_images(files)) else all
    return candidates if combine(test(candidates) for test in (_is_in_class_directories, _has_clip_shape)) else []


NPY_CLIPS = prefer_to_images(
    make_skeleton_reader(_select_files, read_npy_clips, (*OPTION_NAMES, "axes", "channels")),
    lambda files: bool(_select_files(Path(), files)),
)
