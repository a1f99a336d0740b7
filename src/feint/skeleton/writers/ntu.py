"""Writing NTU RGB+D's `.skeleton` files."""

import re
from pathlib import Path

import numpy as np

from feint.errors import FeintError
from feint.skeleton.readers.ntu import JOINT_COUNT, NAME_PATTERN, read_ntu
from feint.skeleton.writers.base import NUMBER_FORMAT, RawClips, Writer, count_nonempty, create_text_file
from feint.storage.output_directories import sanitize_relative_path

# After x, y and z: the depth and color image positions and the orientation, which Feint does not read, and the state.
JOINT_LINE = f"{NUMBER_FORMAT} {NUMBER_FORMAT} {NUMBER_FORMAT} 0 0 0 0 0 0 0 0 %d\n"
TRACKED = 2
PERSON_COUNT = 2


def write_ntu(clips: RawClips, directory: Path) -> None:
    """Write one file for each clip. Its name must be an NTU sample name, which encodes its class and its split."""
    channel_count, _, joint_count, person_count = clips.domain.shape
    if (channel_count, joint_count) != (3, JOINT_COUNT) or person_count > PERSON_COUNT:
        raise FeintError(
            f"NTU files hold 3 coordinates of {JOINT_COUNT} joints for at most {PERSON_COUNT} persons, got "
            f"(channels, frames, joints, persons) = {clips.domain.shape}. Export the clips as .npz."
        )
    for name, clip in zip(clips.names, clips.read_clips(), strict=True):
        path = sanitize_relative_path(name)
        if not (match := re.search(NAME_PATTERN, path.name, re.IGNORECASE)):
            raise FeintError(
                f"An NTU file's name gives its class and split, so expected a name such as S001C001P003R001A001, got "
                f"'{name}'. Export the clips as .npz or with --format pyskl."
            )
        # The name of an archive member starts with the archive's.
        is_plain_file = clips.source_format == "ntu" and ".zip:" not in name.lower()
        create_text_file(directory / (path if is_plain_file else f"{match[0]}.skeleton"), _format_clip(clip.motion))


def _format_clip(motion: np.ndarray) -> str:
    parts = [f"{len(motion)}\n"]
    for frame in motion:
        # Raw clips take the bodies in file order, so an absent first person is written as zeros.
        body_count = count_nonempty(frame)
        parts.append(f"{body_count}\n")
        for slot in range(body_count):
            rows = np.column_stack([frame[slot], TRACKED * frame[slot].any(1)])
            parts.append(f"{slot + 1} 0 0 0 0 0 0 0 0 {TRACKED}\n{JOINT_COUNT}\n")
            parts.append(JOINT_LINE * JOINT_COUNT % tuple(rows.ravel().tolist()))
    return "".join(parts)


NTU = Writer(("ntu",), write_ntu, read_ntu)
