import os
from dataclasses import dataclass

import pytest
import torch
from hypothesis import settings
from support import build_convnet, train_mlp

import feint
from feint.cli import main
from feint.skeleton.synthetic import write_dataset

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Use a temporary cache, and the CPU unless FEINT_DEVICE is set."""
    os.environ["FEINT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.setdefault("FEINT_DEVICE", "cpu")


@pytest.fixture
def on_cpu(monkeypatch):
    """For tests that pass tensors to internal functions, which expect them on the model's device."""
    monkeypatch.setenv("FEINT_DEVICE", "cpu")


@pytest.fixture(scope="session")
def data_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "motions.npz"
    write_dataset(path, train_per_class=12, test_per_class=5, frames=16)
    return path


@pytest.fixture(scope="session")
def data(data_path, isolated_environment):
    return feint.load_dataset(data_path)


@pytest.fixture(scope="session")
def network(data):
    return feint.train("stgcn", data, width=0.125, epochs=25, rate=0.01)


@pytest.fixture(scope="session")
def network_path(network, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "stgcn.safetensors"
    feint.save_model(network, path)
    return path


@pytest.fixture(scope="session")
def mlp(data):
    return feint.Classifier(train_mlp(data.train, seed=0), data.domain)


@pytest.fixture(scope="session")
def other_mlp(data):
    return feint.Classifier(train_mlp(data.train, seed=1), data.domain)


@pytest.fixture(scope="session")
def clips(data):
    return data.test[:7].x, data.test[:7].y


@pytest.fixture(scope="session")
def convnet():
    return feint.Classifier(build_convnet(), feint.ImageDomain(size=16))


@pytest.fixture(scope="session")
def images(convnet):
    coarse = torch.rand(24, 3, 2, 2, generator=torch.Generator().manual_seed(0))
    x = torch.nn.functional.interpolate(coarse, 16, mode="bilinear")
    return x, convnet(x).argmax(1)


@dataclass
class CommandResult:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    def run_command(*arguments, expect=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        result = CommandResult(exit_info.value.code or 0, *capsys.readouterr())
        assert result.code == expect, result.err
        return result

    return run_command
