import random
import signal
import subprocess
import sys
import time

import pytest
from support import read_results

import feint

pytestmark = pytest.mark.slow


def test_results_are_unchanged_by_twenty_kills(workspace):
    rng, cache = random.Random(0), workspace.directory / "killed-cache"

    def get_directory_mtimes():
        return [
            (directory, directory.stat().st_mtime_ns)
            for directory in [*cache.glob("*"), *workspace.directory.glob("killed/tasks")]
        ]

    finished = {}
    for _ in range(20):
        before, process, deadline = (
            get_directory_mtimes(),
            workspace.start_run("killed", checkpoint_every_step=True),
            time.monotonic() + 120,
        )
        while get_directory_mtimes() == before and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        kill_time = time.process_time() + rng.uniform(0, 0.8)  # CPU time, so that a busy machine gets as far
        while time.process_time() < kill_time and process.poll() is None:
            pass
        process.kill()
        if process.wait() != -signal.SIGKILL:  # a fast machine may finish the study; the next kills restart it
            assert read_results(workspace.directory / "killed") == read_results(workspace.directory / "uninterrupted")
            for file in workspace.list_outputs("killed"):
                file.unlink()
            finished = {}
        assert finished.items() <= workspace.list_outputs("killed").items()
        finished = workspace.list_outputs("killed")
    assert workspace.start_run("killed").wait(600) == 0
    assert read_results(workspace.directory / "killed") == read_results(workspace.directory / "uninterrupted")


def test_concurrent_runs_share_one_output_directory(workspace):
    processes = [workspace.start_run("shared") for _ in range(2)]
    assert [process.wait(600) for process in processes] == [0, 0]
    assert read_results(workspace.directory / "shared") == read_results(workspace.directory / "uninterrupted")


def test_torchrun_training_saves_one_accurate_model(workspace, data):
    out = workspace.directory / "parallel.safetensors"
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "feint"]
    train = [
        "train",
        "stgcn",
        "--data",
        "motions.npz",
        "--width",
        "0.125",
        "--epochs",
        "25",
        "--set",
        "rate=0.01",
        "--out",
        out,
    ]
    environment = workspace.make_environment("torchrun") | {
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"
    }
    output = subprocess.check_output(
        [*launch, *train], cwd=workspace.directory, env=environment, text=True, timeout=600
    )
    assert output.count("Saved") == 1
    assert (feint.load_model(out)(data.test.x).argmax(1) == data.test.y).float().mean() > 0.6
