"""Third-party pickles and checkpoints."""

import argparse
import collections
import os
import pathlib
import pickle
import sys
import types

import numpy as np
import pytest
import torch

import feint
from feint.storage.safe_load import load_state_dict, load_torch
from feint.storage.safe_pickle import load_pickle


class MkdirPayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_loaders_reject_unsafe_globals_without_executing_them(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps([MkdirPayload(tmp_path / "ran")]))
    torch.save({"weight": MkdirPayload(tmp_path / "ran")}, tmp_path / "a.pth")
    (tmp_path / "b.pkl").write_bytes(pickle.dumps(np.array([{}], dtype=object)))
    for load, name in ((feint.load_dataset, "a.pkl"), (load_torch, "a.pth"), (load_pickle, "b.pkl")):
        with pytest.raises(feint.FeintError, match=f"{name}.*could run code"):
            load(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"<!DOCTYPE html><html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1", "LFS"),
        (b"", "empty"),
        (None, "cannot be read"),
    ],
)
def test_loaders_report_failed_downloads(contents, message, tmp_path, network_path):
    torch.save({"weight": torch.ones(999)}, tmp_path / "valid.pth")
    for load, valid_path in ((load_torch, tmp_path / "valid.pth"), (feint.load_model, network_path)):
        path = tmp_path / f"weights{valid_path.suffix}"
        path.write_bytes(valid_path.read_bytes()[:2000] if contents is None else contents)
        with pytest.raises(feint.FeintError, match=f"weights.*{message}"):
            load(path)


def test_load_torch_maps_gpu_tensors_to_cpu(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
        torch.save({"weight": torch.ones(2)}, tmp_path / "gpu.pth")
    assert b"cuda:3" in (tmp_path / "gpu.pth").read_bytes()
    assert load_torch(tmp_path / "gpu.pth")["weight"].tolist() == [1, 1]


class CallPayload:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


class HistoryBuffer:
    """Pickles as mmengine's does: with arrays, and with its own methods."""

    def __init__(self):
        self.history, self.methods = np.arange(3.0), {"mean": HistoryBuffer.mean}

    def mean(self):
        return self.history.mean()

    def __setstate__(self, state):
        raise AssertionError("the class was instantiated")


class ConfigDict(dict):
    pass


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("key", ["state_dict", "model"])
def test_load_state_dict_discards_training_metadata(key, is_zip, tmp_path, monkeypatch):
    module = types.ModuleType("mmengine")
    monkeypatch.setitem(sys.modules, "mmengine", module)
    for cls in (HistoryBuffer, ConfigDict):
        setattr(module, cls.__name__, cls)
        monkeypatch.setattr(cls, "__module__", "mmengine")
    contents = {
        key: {"module.fc.weight": torch.ones(2)},
        "meta": {"top1": np.float64(0.5), "cfg": ConfigDict(lr=0.1), "empty": np.zeros(0), "names": np.array(["a"])},
        "message_hub": {"loss": HistoryBuffer(), "recent": collections.deque([1, 2])},
        "arguments": argparse.Namespace(output=pathlib.Path("runs")),
        "optimizer": {"state": collections.defaultdict(dict, {0: {"momentum": torch.zeros(2)}})},
    }
    path = tmp_path / "epoch.pth"
    torch.save(contents, path, _use_new_zipfile_serialization=is_zip)
    assert {name: value.tolist() for name, value in load_state_dict(path).items()} == {"fc.weight": [1, 1]}
    if not is_zip:  # NumPy 1's module name
        path.write_bytes(path.read_bytes().replace(b"numpy._core", b"numpy.core"))
        assert list(load_state_dict(path)) == ["fc.weight"]
    with pytest.raises(feint.FeintError, match="could run code"):  # no placeholder stays registered
        load_torch(path)


def test_load_state_dict_rejects_calls_beside_weights_without_executing_them(tmp_path):
    marker = tmp_path / "ran"
    payloads = [
        MkdirPayload(marker),
        CallPayload(exec, f"open({str(marker)!r}, 'w')"),
        CallPayload(np.save, str(marker), [1]),
        CallPayload(pathlib.Path.touch, marker),
    ]
    for payload in payloads:
        torch.save({"state_dict": {"weight": torch.ones(2)}, "meta": payload}, tmp_path / "epoch.pth")
        with pytest.raises(feint.FeintError, match=r"epoch\.pth"):
            load_state_dict(tmp_path / "epoch.pth")
    assert [path.name for path in tmp_path.iterdir()] == ["epoch.pth"]


def test_load_state_dict_rejects_pickled_module(tmp_path):
    torch.save({"model": torch.nn.Linear(2, 2)}, tmp_path / "module.pth")
    with pytest.raises(feint.FeintError, match=r"names torch\.nn\.modules\.linear\.Linear.*could run code"):
        load_state_dict(tmp_path / "module.pth")
