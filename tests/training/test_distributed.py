import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from support import ROOT
from support.data_parallel import JOBS
from support.plugin_components import install_plugins

from feint.training import distributed


@pytest.mark.slow
def test_data_parallel_training_gives_every_rank_the_same_weights(data_path, tmp_path, monkeypatch):
    install_plugins(tmp_path, monkeypatch)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    command += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "support.data_parallel"]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, (tmp_path, ROOT / "tests", ROOT / "src"))),
        "FEINT_DEVICE": "cpu",
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    }
    subprocess.run([*command, data_path, tmp_path], env=environment, check=True, timeout=600)
    for name in JOBS:
        assert torch.equal(*(torch.load(tmp_path / f"{name}-{rank}.pt") for rank in (0, 1))), name


@pytest.mark.parametrize(
    ("device", "has_nccl", "expected"), [("cuda", True, "nccl"), ("cuda", False, "gloo"), ("cpu", True, "gloo")]
)
def test_process_group_uses_nccl_only_if_it_is_available(
    device: str, has_nccl: bool, expected: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    backends: list[str] = []
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setattr(distributed, "get_default_device", lambda: torch.device(device))
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: None)
    monkeypatch.setattr(dist, "is_torchelastic_launched", lambda: True)
    monkeypatch.setattr(dist, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(dist, "init_process_group", backends.append)
    monkeypatch.setattr(dist, "destroy_process_group", lambda: None)
    with distributed.init_process_group():
        assert backends == [expected]
