import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT

STUDY = """
data = "motions.npz"
budgets = [0.02, 0.04]
surrogates = ["stgcn"]
models = ["stgcn", "agcn"]
training = { width = 0.125, epochs = 12, rate = 0.01 }
attacks = [{ method = "dim", steps = 20 }, { method = "tasar", steps = 20 }]
universal = [{ method = "f-uap", passes = 800, batch_size = 8 }]
"""
# Saves at every step, so that kills occur between and inside checkpoints too.
CHECKPOINT_EVERY_STEP = (
    "from feint.storage.checkpoint import Checkpoint; Checkpoint.is_due = True; from feint.cli import main; main()"
)


class StudyWorkspace:
    """A directory with a study, run by real processes. Each name has its own cache and output."""

    def __init__(self, directory):
        self.directory = directory

    def make_environment(self, name):
        paths = {"FEINT_CACHE": str(self.directory / f"{name}-cache"), "PYTHONPATH": str(ROOT / "tests")}
        return os.environ | paths | {"OMP_NUM_THREADS": "1", "RAY_USAGE_STATS_ENABLED": "0", "RAY_worker_niceness": "0"}

    def start_run(self, name, *options, checkpoint_every_step=False):
        command = [
            sys.executable,
            *(["-c", CHECKPOINT_EVERY_STEP] if checkpoint_every_step else ["-m", "feint"]),
            "run",
            "study.toml",
            "--out",
            name,
            *options,
        ]
        return subprocess.Popen(command, cwd=self.directory, env=self.make_environment(name), stdout=subprocess.DEVNULL)

    def list_outputs(self, name):
        """The finished tasks, models and heads, with the time that each was written."""
        paths = [
            *(self.directory / name).glob("tasks/[!.]*.safetensors"),
            *(self.directory / f"{name}-cache").glob("*/[!.]*.safetensors"),
        ]
        return {file: file.stat().st_mtime_ns for file in paths}


@pytest.fixture(scope="session")
def workspace(tmp_path_factory, data_path):
    workspace = StudyWorkspace(tmp_path_factory.mktemp("workspace"))
    shutil.copy(data_path, workspace.directory)
    (workspace.directory / "study.toml").write_text(STUDY)
    assert workspace.start_run("uninterrupted").wait(600) == 0
    return workspace
