"""The example plug-in, installed with pip and used from the command."""

import json
import os
import subprocess
import sys

import numpy as np
from support import ROOT


def write_clips(directory):
    """Write two classes, in which the left or the right hand oscillates."""
    rng = np.random.default_rng(0)
    pose = np.array([[0, 1, 2], [0, 1.5, 2], [0, 1.7, 2], [-0.4, 1.2, 2], [0.4, 1.2, 2]])
    for split, clip_count in (("train", 20), ("test", 8)):
        for class_name, joint in (("left", 3), ("right", 4)):
            (directory / split / class_name).mkdir(parents=True)
            for index in range(clip_count):
                motion = pose + rng.normal(0, 0.01, (20, 5, 3))
                motion[:, joint, 1] += 0.3 * np.sin(np.linspace(0, np.pi, 20))
                np.savetxt(directory / split / class_name / f"{index}.xyz", motion.reshape(20, -1))


def test_installed_attack_network_and_reader_work_from_the_command(tmp_path):
    site_directory = tmp_path / "site"
    pip_options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", site_directory]
    subprocess.run([sys.executable, "-m", "pip", "install", *pip_options, ROOT / "examples/plugin"], check=True)
    write_clips(tmp_path / "clips")
    search_path = os.pathsep.join(filter(None, [str(site_directory), os.environ.get("PYTHONPATH")]))

    def run_command(arguments):
        command = [sys.executable, "-m", "feint", *arguments.split()]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": search_path}, text=True)

    names = json.loads(run_command("list --json"))
    assert (names["attacks"][-1], names["models"][-1], names["formats"][-1]) == ("dispersion", "tcn", "xyz")
    run_command("train tcn --data clips --epochs 10 --out tcn.safetensors")
    run_command("attack dispersion --model tcn.safetensors --data clips --eps 0.3 --steps 10 --out a.safetensors")
    (result,) = json.loads(run_command("evaluate a.safetensors --model tcn.safetensors --json"))["results"]
    assert (result["relation"], result["n"], result["gradient_passes"]) == ("white-box", 16, 10)
    assert result["displacement_mm"] > 10
