"""The GPU's tests, where there is none."""

import os
import subprocess
import sys

import pytest
import torch
from support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(torch.cuda.is_available(), reason="the real GPU is used")]

INVALID_OPERATIONS = """
import pytest, torch

@pytest.mark.parametrize("operation", [lambda x: x + torch.ones(2), lambda x: x.numpy(), lambda x: torch.eye(2)[x > 0]])
def test_devices_do_not_mix(operation):
    with pytest.raises((RuntimeError, TypeError), match="GPU|device"):
        operation(2 * torch.ones(2).cuda())

def test_synchronization_is_detected():
    x = torch.ones(2, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    with pytest.raises(RuntimeError, match="synchronizes"):
        bool(x.sum())
"""


def check_on_simulated_gpu(path):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "simulated_gpu", path]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=False)
    assert result.returncode == 0, result.stdout
    assert " passed" in result.stdout


def test_simulation_rejects_what_cuda_rejects(tmp_path):
    (tmp_path / "test_invalid.py").write_text(INVALID_OPERATIONS)
    check_on_simulated_gpu(tmp_path / "test_invalid.py")


def test_gpu_tests_pass_in_the_simulation():
    check_on_simulated_gpu(ROOT / "tests/test_gpu.py")
