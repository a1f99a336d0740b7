"""NTU RGB+D 60 and 120, from raw `.skeleton` files or zip archives of them."""

import functools
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from feint import limits
from feint.core.reader import match_file_names
from feint.errors import FeintError, wrap_read_errors
from feint.skeleton import layout
from feint.skeleton.readers.base import Clip, DataOptions, RawDataset, read_clips
from feint.skeleton.readers.factory import make_skeleton_reader
from feint.skeleton.readers.parsing import check_unique_names, parse_numeric_rows, read_lines
from feint.storage.discovery import is_ignored_name

NAME_PATTERN = r"S(\d{3})C(\d{3})P(\d{3})R\d{3}A(\d{3})"
JOINT_COUNT = 25
TRAINING_SUBJECTS = {1, 2, 4, 5, 8, 9, *range(13, 20), 25, 27, 28, 31, 34, 35, 38}
TRAINING_SUBJECTS |= {
    45,
    46,
    47,
    49,
    50,
    *range(52, 60),
    70,
    74,
    78,
    *range(80, 87),
    89,
    *range(91, 96),
    97,
    98,
    100,
    103,
}
PROTOCOLS = ("xsub60", "xview60", "xsub120", "xset120")
TWO_PERSON_ACTIONS = {*range(50, 61), *range(106, 121)}
MIN_BODY_FRAME_COUNT = 12
MAX_WIDE_FRAME_FRACTION = 0.69754


@dataclass(frozen=True)
class Recording:
    """A `.skeleton` file, or the `member` of a zip archive."""

    file: Path
    member: str | None = None

    def __str__(self) -> str:
        return str(self.file) if self.member is None else f"{self.file}:{self.member}"

    @property
    def name(self) -> str:
        """The sample name, such as S001C001P001R001A001."""
        return (self.member or self.file.name)[-29:-9].upper()

    @property
    def action(self) -> int:
        """The action number, from 1."""
        return int(self.name[-3:])

    def is_test(self, protocol: str) -> bool:
        """Return whether `protocol` assigns this recording to the test split."""
        setup, camera, subject, _ = map(int, re.findall(NAME_PATTERN, self.name)[0])
        return {"xsub": subject not in TRAINING_SUBJECTS, "xvie": camera == 1, "xset": setup % 2 == 1}[protocol[:4]]

    def read_lines(self) -> list[str]:
        """Return the lines of the file or the archive member."""
        if self.member is None:
            return read_lines(self.file)
        with wrap_read_errors(self, "a zipped file"):
            archive = _open_archive(self.file, self.file.stat().st_ctime_ns)
            limits.check_limit(limits.MAX_TEXT_BYTES, archive.getinfo(self.member).file_size, "bytes", self)
            return archive.read(self.member).decode("utf-8-sig", errors="replace").splitlines()


@functools.lru_cache(maxsize=2)
def _open_archive(path: Path, ctime_ns: int) -> zipfile.ZipFile:
    """Cache open archives: reading the central directory of 57,000 members takes a second."""
    return zipfile.ZipFile(path)


def select_ntu_files(root: Path, files: list[Path]) -> list[Path]:
    """Select the `.skeleton` files or, if there are none, the zip archives that contain some."""
    return match_file_names(NAME_PATTERN + r"\.skeleton", files) or [
        file for file in match_file_names(r".*\.zip", files) if _list_recordings(file)
    ]


def _list_recordings(path: Path) -> list[Recording]:
    with wrap_read_errors(path, "a zip archive (is the download complete?)"):
        archive = _open_archive(path, path.stat().st_ctime_ns)
        limits.check_compression_ratio(archive)
        names = [name for name in archive.namelist() if not any(is_ignored_name(part) for part in name.split("/"))]
    return [
        Recording(path, name) for name in names if re.fullmatch(rf"(.*/)?{NAME_PATTERN}\.skeleton", name, re.IGNORECASE)
    ]


def read_ntu(root: Path, files: list[Path], options: DataOptions) -> RawDataset:
    """Read NTU recordings under the `protocol` option; by default cross-subject."""
    recordings = [
        recording
        for file in files
        for recording in (_list_recordings(file) if file.suffix.lower() == ".zip" else [Recording(file)])
    ]
    check_unique_names((recording.name, recording) for recording in recordings)
    has_120 = any(recording.action > 60 for recording in recordings)
    protocol = options.choose_protocol(PROTOCOLS[2:] + PROTOCOLS[:2] if has_120 else PROTOCOLS)
    class_count = 60 if protocol.endswith("60") else 120
    recordings = sorted(
        (recording for recording in recordings if class_count == 120 or recording.action <= 60),
        key=lambda recording: recording.name,
    )
    ignored = set() if options.ignore is None else {line.strip().upper()[:20] for line in read_lines(options.ignore)}
    jobs = [(recording, protocol, recording.name in ignored, options.preparation == "none") for recording in recordings]
    notes = [f"Protocol: {protocol}."]
    if options.ignore is None:
        notes.append(
            "Without NTU's list of missing skeletons ('ignore'), sample counts slightly exceed the official ones."
        )
    return RawDataset(
        layout.NTU,
        list_action_names(class_count),
        read_clips(_read_clip, jobs),
        person_count=2,
        notes=notes,
        protocol=protocol,
    )


def list_action_names(class_count: int) -> list[str]:
    """Return NTU's action codes, from A001."""
    return [f"A{action:03}" for action in range(1, class_count + 1)]


def infer_action_names(labels: list[int]) -> list[str]:
    """Return the action codes of NTU 60, or of NTU 120 if any label requires them."""
    return list_action_names(60 if max(labels, default=0) < 60 else 120)


def _read_clip(job: tuple[Recording, str, bool, bool]) -> Clip:
    recording, protocol, is_ignored, is_raw = job
    if is_ignored:
        motion, reason = None, "on the ignore list"
    else:
        bodies = parse_bodies(recording.read_lines(), recording)
        motion, reason = keep_first_bodies(bodies) if is_raw else select_bodies(bodies.list_tracks())
    if motion is not None and recording.action not in TWO_PERSON_ACTIONS and motion[:, 1].any():
        reason = "a second body in a one-person action, which is kept"
    return Clip(str(recording), recording.action - 1, recording.is_test(protocol), motion, reason)


Track = tuple[np.ndarray, np.ndarray]
"""One body's frame indices, and its (frames, 25, 3) joint positions."""


class Bodies(NamedTuple):
    """Every observation of a body in a file: its frame index, its index in that frame, its track and its joints."""

    frames: np.ndarray
    slots: np.ndarray
    track_indices: np.ndarray
    joints: np.ndarray

    def list_tracks(self) -> list[Track]:
        """Group the observations by body, in the order of first appearance."""
        order = np.argsort(self.track_indices, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(self.track_indices[order])) + 1)
        return [(self.frames[group], self.joints[group]) for group in groups]


def parse_bodies(lines: list[str], source: object) -> Bodies:
    """Parse a `.skeleton` file; raise `FeintError` with `source` and the line number."""
    nonblank_indices = [index for index, line in enumerate(lines) if line and not line.isspace()]

    def parse_count(cursor: int, unit: str, limit: int) -> int:
        if cursor >= len(nonblank_indices):
            raise FeintError(f"{source}, line {len(lines)}: the file ends where the number of {unit} should be.")
        text = lines[nonblank_indices[cursor]].strip()
        if not re.fullmatch(r"[0-9]{1,18}", text):
            raise FeintError(
                f"{source}, line {nonblank_indices[cursor] + 1}: expected the number of {unit}, got '{text[:30]}'."
            )
        limits.check_limit(limit, int(text), unit, f"{source}, line {nonblank_indices[cursor] + 1},")
        return int(text)

    observations, track_indices = [], dict[tuple[str, int], int]()
    joint_lines: list[int] = []
    cursor = 1
    for frame in range(parse_count(0, "frames", limits.MAX_FRAMES)):
        body_count, cursor, frame_body_ids = parse_count(cursor, "bodies", limits.MAX_BODIES), cursor + 1, list[str]()
        for slot in range(body_count):
            if parse_count(cursor + 1, "joints", limits.MAX_JOINTS) != JOINT_COUNT:
                raise FeintError(
                    f"{source}, line {nonblank_indices[cursor + 1] + 1}: a body must have {JOINT_COUNT} joints."
                )
            body_id = lines[nonblank_indices[cursor]].split()[0]  # as text: consecutive ids collide as floats
            track_index = track_indices.setdefault((body_id, frame_body_ids.count(body_id)), len(track_indices))
            observations.append((frame, slot, track_index))
            frame_body_ids.append(body_id)
            joint_lines += nonblank_indices[cursor + 2 : cursor + 2 + JOINT_COUNT]
            cursor += 2 + JOINT_COUNT
            if cursor > len(nonblank_indices):
                raise FeintError(
                    f"{source}, line {nonblank_indices[-1] + 1}: the file is truncated in frame {frame + 1}."
                )
    if cursor < len(nonblank_indices):
        raise FeintError(
            f"{source}, line {nonblank_indices[cursor] + 1}: there are more frames than the first line declares."
        )
    table = parse_numeric_rows(lines, joint_lines, 12, source, columns=(0, 1, 2, 11))
    frames, slots, tracks = np.array(observations, int).reshape(-1, 3).T
    return Bodies(frames, slots, tracks, table[:, :3].reshape(-1, JOINT_COUNT, 3))


def keep_first_bodies(bodies: Bodies) -> tuple[np.ndarray | None, str]:
    """Keep each frame's first two bodies in file order, as the official ST-GCN does. Returns as `select_bodies`."""
    if not len(bodies.frames):
        return None, "no body"
    motion, is_kept = np.zeros((bodies.frames[-1] + 1, 2, JOINT_COUNT, 3)), bodies.slots < 2
    motion[bodies.frames[is_kept], bodies.slots[is_kept]] = bodies.joints[is_kept]
    return motion, "" if is_kept.all() else "spurious or extra bodies"


def select_bodies(tracks: list[Track]) -> tuple[np.ndarray | None, str]:
    """Drop short tracks and implausible aspect ratios, and assign the rest to two slots by descending variance.

    Returns:
        The (frames, 2, 25, 3) motion, or None if there is no body, and the reason for a skip or a repair.
    """
    tracks = [(frames, joints) for frames, joints in tracks if np.nan_to_num(joints).any()]
    if not tracks:
        return None, "no body"
    ranked = sorted(tracks, key=lambda track: -_replace_nonfinite(track[1]).reshape(-1, 3).var(0).sum())
    for is_plausible in (
        lambda joints: len(joints) >= MIN_BODY_FRAME_COUNT,
        lambda joints: not _has_implausible_aspect_ratio(_replace_nonfinite(joints)),
    ):
        ranked = [track for track in ranked if is_plausible(track[1])] or ranked[:1]
    frame_count = max(frames[-1] for frames, _ in tracks) + 1
    motion = np.zeros((frame_count, 2, JOINT_COUNT, 3))
    is_occupied, assigned_count = np.zeros((frame_count, 2), bool), 0
    for frames, joints in ranked:
        for slot in np.flatnonzero(~is_occupied[frames[0] : frames[-1] + 1].any(0))[:1]:
            motion[frames, slot], is_occupied[frames[0] : frames[-1] + 1, slot] = joints, True
            assigned_count += 1
    return motion, "" if assigned_count == len(tracks) else "spurious or extra bodies"


def _replace_nonfinite(joints: np.ndarray) -> np.ndarray:
    return np.nan_to_num(joints, posinf=0, neginf=0).clip(-1e6, 1e6)


def _has_implausible_aspect_ratio(joints: np.ndarray) -> bool:
    extent = np.ptp(joints, axis=1)
    return bool((extent[:, 0] > 0.8 * extent[:, 1]).mean() >= MAX_WIDE_FRAME_FRACTION)


NTU = make_skeleton_reader(select_ntu_files, read_ntu, ("frames", "preparation", "protocol", "ignore"))
