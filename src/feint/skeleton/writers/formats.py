"""Writing raw clips in a source format. Every output is read back and compared before it is published."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from feint.errors import FeintError
from feint.names import normalize_name
from feint.skeleton.domain import SkeletonDomain
from feint.skeleton.layout import LAYOUTS, Layout
from feint.skeleton.readers.base import DataOptions, RawDataset
from feint.skeleton.readers.ntu import PROTOCOLS
from feint.skeleton.writers.base import RawClip, RawClips, Writer, count_nonempty
from feint.skeleton.writers.ntu import NTU
from feint.skeleton.writers.openpose import OPENPOSE
from feint.skeleton.writers.pyskl import PYSKL
from feint.skeleton.writers.tables import CSV_FILES, CSV_TABLE
from feint.storage.atomic import write_atomically
from feint.storage.discovery import list_files
from feint.storage.output_directories import write_directory

WRITERS = {"ntu": NTU, "pyskl": PYSKL, "openpose": OPENPOSE, "csv": CSV_FILES, "csv-table": CSV_TABLE}


def write_clips(format: str, clips: RawClips, output_path: Path, force: bool) -> list[str]:
    """Write raw clips atomically, so that Feint's reader returns the same test clips.

    Args:
        format: A key of `WRITERS`.
        clips: The clips.
        output_path: The file or directory to write.
        force: Whether an output directory may already contain files.

    Returns:
        Notes for the user.

    Raises:
        FeintError: If the format cannot represent the clips. Nothing is then written.
    """
    writer, notes = WRITERS[format], _list_class_notes(WRITERS[format], clips)
    options = _make_options(writer, clips)
    if options.protocol and not options.protocol.startswith("xsub"):
        notes.append(f"These are test clips under --data-set protocol={options.protocol}.")
    if writer is PYSKL and clips.domain.image_unit == "pixel" and clips.domain.image_size:
        clips = _restore_image_sizes(clips, clips.domain.image_size, notes)
    output = write_atomically(output_path) if writer.is_single_file else write_directory(output_path, force, notes)
    with output as temporary_path:
        writer.write(clips, temporary_path)
        try:
            _verify_output(writer, clips, temporary_path, options)
        except FeintError as error:
            cause = str(error).replace(str(temporary_path), str(output_path)).removesuffix(".")
            raise FeintError(
                f"Format '{format}' cannot represent these clips: {cause}. Export them as .npz."
            ) from error
    return notes


def _restore_image_sizes(clips: RawClips, common_size: tuple[int, int], notes: list[str]) -> RawClips:
    """Undo the reader's rescaling of every clip to `common_size`."""
    if all(clip.image_size == common_size for clip in clips.read_clips()):
        return clips
    notes.append(
        "Each clip is written in the pixels of its own video, and the budget applies after rescaling. Read the file "
        f"with --data-set image_size={common_size[0]}x{common_size[1]}."
    )

    def read_clips() -> Iterator[RawClip]:
        for clip in clips.read_clips():
            factor, motion = np.divide(common_size, clip.image_size or common_size), clip.motion.copy()
            adversarial, clean, points = clip.motion[..., :2], clip.clean[..., :2], motion[..., :2]
            points /= factor
            # Rounding twice can move a coordinate away from the clean one, and so beyond the budget.
            offset = (points * factor).astype(np.float32) - clean
            is_farther = np.abs(offset) > np.abs(adversarial - clean)
            points[is_farther] = np.nextafter(points, np.copysign(np.float32(np.inf), -offset))[is_farther]
            yield clip._replace(motion=motion)

    return replace(clips, read_clips=read_clips)


def _list_class_notes(writer: Writer, clips: RawClips) -> list[str]:
    if writer.format_class_name is None:
        return []
    names = {clips.class_names[label]: writer.format_class_name(clips.class_names[label]) for label in clips.labels}
    notes = [f"The class '{name}' is written as '{written}'." for name, written in names.items() if name != written]
    if len(names) < len(clips.class_names):
        notes.append(
            f"The clips are of {len(names)} of the data's {len(clips.class_names)} classes. The others are absent from "
            "the export, so match its classes to a model's by name, not by index."
        )
    return notes


def _verify_output(writer: Writer, clips: RawClips, path: Path, options: DataOptions) -> None:
    dataset = writer.read_raw(path, list_files(path), options)
    actual = Counter[tuple[object, bytes]]()
    for clip in dataset.clips:
        if clip.motion is not None and clip.is_test:
            names = dataset.class_names if writer.format_class_name else None
            actual[normalize_name(names[clip.label]) if names else clip.label, _hash_motion(clip.motion)] += 1
    _compare_domains(dataset, clips.domain)
    classes: Sequence[object] = clips.labels
    if writer.format_class_name:
        classes = [normalize_name(writer.format_class_name(clips.class_names[label])) for label in clips.labels]
    for name, label, expected in zip(clips.names, classes, clips.read_clips(), strict=True):
        key = label, _hash_motion(expected.motion)
        actual[key] -= 1
        if actual[key] < 0:
            raise FeintError(f"'{name}' is not read back as a test clip with the same class, persons and values")


def _make_options(writer: Writer, clips: RawClips) -> DataOptions:
    bones = _get_bones(clips.domain.layout)
    layout_name = next((name for name, layout in LAYOUTS.items() if _get_bones(layout) == bones), None)
    protocol = None
    if writer is NTU and clips.protocol:
        # pyskl names NTU's protocols without the class count.
        candidates = PROTOCOLS[::-1] if max(clips.labels) >= 60 else PROTOCOLS
        protocol = next((name for name in candidates if name.startswith(str(clips.protocol))), None)
    return DataOptions(
        preparation="none",
        layout=layout_name,
        protocol=protocol,
        channels=clips.domain.channel_letters,
        persons=clips.domain.persons,
    )


def _compare_domains(dataset: RawDataset, domain: SkeletonDomain) -> None:
    if _get_bones(dataset.layout) != _get_bones(domain.layout):
        raise FeintError("they are read back with another joint layout")
    for name in ("coordinate_count", "auxiliary_count", "image_unit", "metres_per_unit"):
        expected, actual = getattr(domain, name), getattr(dataset, name)
        if actual != expected and (name != "metres_per_unit" or None not in (actual, expected)):
            raise FeintError(f"they have {name}={expected}, and are read back with {name}={actual}")


def _get_bones(layout: Layout) -> set[frozenset[int]]:
    return set(map(frozenset, layout.edges))


def _hash_motion(motion: np.ndarray) -> bytes:
    """Hash a (frames, persons, joints, channels) clip as float32, without trailing empty frames and persons."""
    values = np.where(np.isfinite(motion).all(-1, keepdims=True), motion, 0).astype(np.float32) + 0.0  # turns -0 into 0
    values = values[: count_nonempty(values), : count_nonempty(values.swapaxes(0, 1))]
    return hashlib.sha256(str(values.shape).encode() + values.tobytes()).digest()
