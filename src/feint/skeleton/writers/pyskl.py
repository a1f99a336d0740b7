"""Writing the annotation pickles of pyskl and MMAction2."""

import pickle
import re
from collections import Counter
from pathlib import Path
from typing import Any

from feint.skeleton.domain import SkeletonDomain
from feint.skeleton.readers.base import AUTOMATIC_PROTOCOLS, DIRECTORY_PROTOCOL
from feint.skeleton.readers.pyskl import read_pyskl
from feint.skeleton.writers.base import RawClip, RawClips, Writer, count_nonempty

PICKLE_PROTOCOL = 3  # the last without length-prefixed frames, so a module's name can be replaced
NUMPY_2_MODULE, PORTABLE_MODULE = b"cnumpy._core.multiarray\n", b"cnumpy.core.multiarray\n"


def write_pyskl(clips: RawClips, path: Path) -> None:
    """Write one pickle whose split has the clips' protocol, with an empty training side."""
    names = [name.removesuffix(".skeleton") for name in clips.names]
    counts = Counter(names)
    names = [name if counts[name] == 1 else f"{name}-{index}" for index, name in enumerate(names)]
    records = [
        _make_fields(clip, clips.domain) | {"frame_dir": name, "label": label}
        for name, label, clip in zip(names, clips.labels, clips.read_clips(), strict=True)
    ]
    train_key, test_key = "train", "test"
    if clips.protocol not in (None, "default", DIRECTORY_PROTOCOL, *AUTOMATIC_PROTOCOLS):
        prefix = re.sub(r"(60|120)$", "", clips.protocol) if clips.source_format == "ntu" else clips.protocol
        train_key, test_key = f"{prefix}_train", f"{prefix}_val"
    split = {train_key: [], test_key: [record["frame_dir"] for record in records]}
    contents = pickle.dumps({"annotations": records, "split": split}, PICKLE_PROTOCOL)
    # pyskl runs on NumPy 1, which has no numpy._core. The first array names the module, before any clip's name.
    path.write_bytes(contents.replace(NUMPY_2_MODULE, PORTABLE_MODULE, 1))


def _make_fields(clip: RawClip, domain: SkeletonDomain) -> dict[str, Any]:
    persons = clip.motion.swapaxes(0, 1)
    persons = persons[: count_nonempty(persons)]
    fields: dict[str, Any] = {"total_frames": len(clip.motion), "keypoint": persons.copy()}
    if domain.coordinate_count == 2:
        if domain.auxiliary_count:
            fields |= {"keypoint": persons[..., :2].copy(), "keypoint_score": persons[..., 2].copy()}
        fields["img_shape"] = fields["original_shape"] = clip.image_size and clip.image_size[::-1]
    return fields


PYSKL = Writer(("pyskl",), write_pyskl, read_pyskl, is_single_file=True)
