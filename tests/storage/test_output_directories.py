from pathlib import PurePosixPath, PureWindowsPath

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from feint import FeintError
from feint.storage.output_directories import deduplicate_paths, sanitize_relative_path, write_directory


@given(st.text("./\\:aé \0"))
@example("../../outside")
@example("C:\\outside")
@example("é" * 300)
def test_sanitized_path_stays_below_its_directory(name):
    path = sanitize_relative_path(name)
    assert path.parts and not PureWindowsPath(path).anchor
    assert all(not part.startswith(".") and "\0" not in part and len(part.encode()) < 255 for part in path.parts)


def test_deduplicate_paths_ignores_letter_case():
    paths = deduplicate_paths(map(PurePosixPath, ["a/x", "a/x-2", "A/X", "b/x"]))
    assert list(map(str, paths)) == ["a/x", "a/x-2", "A/X-2-2", "b/x"]


def test_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(RuntimeError), write_directory(tmp_path / "out", False, []) as directory:
        (directory / "file").touch()
        raise RuntimeError
    assert not list(tmp_path.iterdir())


def test_force_replaces_files_and_deletes_none(tmp_path):
    for name in ("replaced", "other"):
        (tmp_path / name).write_text("old")
    with pytest.raises(FeintError, match="--force"), write_directory(tmp_path, False, []):
        pass
    with write_directory(tmp_path, True, notes := []) as directory:
        (directory / "replaced").write_text("new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"replaced": "new", "other": "old"}
    assert "1 files that are not part" in notes[0]


def test_symbolic_link_out_of_the_directory_is_rejected(tmp_path):
    for name in ("out", "outside"):
        (tmp_path / name).mkdir()
    (tmp_path / "out/walk").symlink_to(tmp_path / "outside")
    with pytest.raises(FeintError, match="symbolic link"), write_directory(tmp_path / "out", True, []) as directory:
        (directory / "walk").mkdir()
        (directory / "walk/clip.csv").touch()
    assert not list((tmp_path / "outside").iterdir())
