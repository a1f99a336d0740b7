import subprocess
import sys

import pytest
from support import ROOT


@pytest.mark.usefixtures("on_cpu")
def test_audit_example_shows_a_stronger_direct_attack(data_path):
    lines = subprocess.check_output(
        [sys.executable, ROOT / "examples/audit_your_model.py", data_path], text=True
    ).splitlines()
    direct, transferred = (float(line.split()[1].rstrip("%")) for line in lines)
    assert direct > transferred


def test_custom_attack_example_runs_in_a_study(cli, data_path, tmp_path):
    result = cli("run", ROOT / "examples/smooth_study.toml", "--data", data_path, "--out", tmp_path)
    assert "smooth window=5" in result.out
