"""Removal of temporary files."""

import subprocess
import sys

from feint.storage.atomic import write_text
from feint.storage.locks import remove_orphans

KEY = "ab" * 16


WRITER_SCRIPT = """
import pathlib, sys
from feint.storage.atomic import lock_path, write_atomically
path = pathlib.Path(sys.argv[1])
with lock_path(path), write_atomically(path) as temporary_path:
    temporary_path.write_text("unfinished")
    print(temporary_path.name, flush=True)
    sys.stdin.read()
"""


def test_remove_orphans_deletes_temporary_files_only_after_process_exit(tmp_path):
    (tmp_path / f"{KEY}.partial").write_text("resume checkpoint")
    command = [sys.executable, "-c", WRITER_SCRIPT, tmp_path / f"{KEY}.safetensors"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
        temporary_path = tmp_path / writer.stdout.readline().strip()
        remove_orphans(tmp_path)
        assert temporary_path.read_text() == "unfinished"
        writer.kill()
    write_text(tmp_path / "output.txt", "finished")
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"{KEY}.partial", "output.txt"]
