"""The cache of prepared clips."""

import pytest
import torch
from support import write_ntu
from support.motion_files import concatenate_inputs

import feint
from feint.skeleton import cache


def test_clip_cache_detects_edits_and_corruption(tmp_path):
    directory = write_ntu(tmp_path)
    data = feint.load_dataset(directory)
    expected = concatenate_inputs(data)
    with data.train.inputs.path.open("r+b") as clips:
        clips.write(b"corrupt")
    assert torch.equal(concatenate_inputs(feint.load_dataset(directory)), expected)
    write_ntu(tmp_path, frames=15)
    assert feint.load_dataset(directory).train.fingerprint != data.train.fingerprint


@pytest.fixture
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv("FEINT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_clip_cache_hits_for_resolved_protocol(cache_root, tmp_path, monkeypatch):
    directory = write_ntu(tmp_path / "ntu", actions=(1,))
    expected = feint.load_dataset(directory).test.fingerprint
    monkeypatch.delattr(cache, "ClipConverter")
    assert feint.load_dataset(directory, protocol="xsub60").test.fingerprint == expected
