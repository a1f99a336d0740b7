"""Writing OpenPose's JSON files, one for each frame."""

from functools import partial
from pathlib import Path

import numpy as np

from feint.errors import FeintError
from feint.skeleton.readers.frame_files import read_openpose, remove_clip_directory
from feint.skeleton.writers.base import RawClips, Writer, create_text_file, format_numbers, list_clip_paths
from feint.storage.output_directories import sanitize_file_name

OTHER_FIELDS = "".join(f',"{part}_keypoints_2d":[]' for part in ("face", "hand_left", "hand_right"))


def write_openpose(clips: RawClips, directory: Path) -> None:
    """Write each clip's frames. `person_id` is the person's index, so that a reader need not match by position."""
    if (channels := clips.domain.channel_letters) != "xyc":
        raise FeintError(f"OpenPose files hold the channels xyc, got {channels}. Export the clips as .npz.")
    paths = list_clip_paths(clips, directory, [""], partial(remove_clip_directory, directory))
    for path, clip in zip(paths, clips.read_clips(), strict=True):
        for index, frame in enumerate(clip.motion):
            create_text_file(path.with_name(f"{path.name}_{index:012}_keypoints.json"), _format_frame(frame))


def _format_frame(frame: np.ndarray) -> str:
    people = ",".join(
        f'{{"person_id":[{index}],"pose_keypoints_2d":[{format_numbers(person)}]{OTHER_FIELDS}}}'
        for index, person in enumerate(frame)
        if person.any()
    )
    return f'{{"version":1.3,"people":[{people}]}}'


OPENPOSE = Writer(("openpose",), write_openpose, read_openpose, sanitize_file_name)
