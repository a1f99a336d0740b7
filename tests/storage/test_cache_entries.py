"""Removal of cache entries, and `feint cache`."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import torch
from support import write_ntu

import feint
from feint.storage.atomic import lock_path, write_text

KEY = "ab" * 16


@pytest.fixture
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv("FEINT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


def test_superseded_clips_are_removed_after_last_lease(cache_root, tmp_path):
    directory = write_ntu(tmp_path / "ntu", actions=(1,))
    old_data = feint.load_dataset(directory)
    old_clips = old_data.test.x
    next(directory.iterdir()).touch()
    feint.load_dataset(directory)
    assert len(list(cache_root.rglob("*.clips"))) == 1

    write_ntu(directory, actions=(1,), frames=15)
    new_path = feint.load_dataset(directory).test.inputs.path
    assert torch.equal(pickle.loads(pickle.dumps(old_data.test)).x, old_clips)
    del old_data
    feint.load_dataset(directory)
    assert list(cache_root.rglob("*.clips")) == [new_path]
    assert all(new_path.stem in name and not name.endswith(".lock") for name in list_files(cache_root))


def test_clear_cache_deletes_only_unused_feint_entries(cache_root, cli, tmp_path):
    feint.load_dataset(write_ntu(tmp_path / "ntu", actions=(1,)))
    user_files = [f"data/{KEY}.json", "models/mine.safetensors", "notes.txt", "ray/cluster.yaml"]
    for name in [*user_files, f"attacks/{KEY}/0.safetensors", f"fitting/{KEY}.partial", f"models/{KEY}.partial"]:
        write_text(cache_root / name, "12345")
    user_files.append(f"models/{'c' * 32}.safetensors")
    safetensors.numpy.save_file({"weight": np.zeros(1)}, cache_root / user_files[-1])

    summary = json.loads(cli("cache", "--json").out)
    assert summary["path"] == str(cache_root)
    assert [summary["bytes_by_kind"][kind] for kind in ("attacks", "models", "ray")] == [5, 5, 0]
    assert summary["bytes_by_kind"]["data"] > 4 * 3 * 60 * 25 * 2 * 4
    assert "Did you mean 'models'" in cli("cache", "clear", "data", "model", expect=2).err
    assert json.loads(cli("cache", "clear", "attacks", "--json").out)["freed_bytes"] == 5
    with lock_path(cache_root / f"models/{KEY}.safetensors"):
        cli("cache", "clear")
    assert list_files(cache_root) == sorted([*user_files, f"models/{KEY}.partial"])
    cli("cache", "--clear")
    assert list_files(cache_root) == sorted(user_files)


def test_cache_command_does_not_import_torch(cache_root):
    script = "import sys; sys.modules['torch'] = None; import feint.cli; feint.cli.main(['cache', 'clear'])"
    subprocess.run([sys.executable, "-c", script], check=True)
