"""Atomic writes."""

import pytest

import feint
from feint.storage.atomic import write_atomically


def test_write_atomically_preserves_old_file_and_removes_temporary_file_on_error(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    with (
        pytest.raises(feint.FeintError, match=r"a\.txt.*No space"),
        write_atomically(tmp_path / "a.txt") as temporary_path,
    ):
        temporary_path.write_text("ne")
        raise OSError(28, "No space left on device")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.txt", "old")]
