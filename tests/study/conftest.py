import shutil

import pytest
from support.studies import STUDY


@pytest.fixture
def run_study(cli, data_path, network_path, tmp_path):
    shutil.copy(data_path, tmp_path)
    shutil.copy(network_path, tmp_path / "first.safetensors")

    def run(text=STUDY, *options, out="out", expect=0):
        (tmp_path / "study.toml").write_bytes(text.encode())
        return cli("run", tmp_path / "study.toml", "--out", tmp_path / out, *options, expect=expect)

    return run
