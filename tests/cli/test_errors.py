import os
import shutil
import sys

import pytest


@pytest.mark.parametrize(
    "options", [["--epochs", 0], ["--set", "rte=1"], ["--data-set", "frames=0"], ["--stream", "x"], ["--width", 99]]
)
def test_option_errors_name_no_internal_class(options, cli, tmp_path):
    (tmp_path / "a1_s1_t1_skeleton.mat").write_text("x")
    error = cli("train", "stgcn", "--data", tmp_path, "--out", tmp_path / "m", *options, expect=2).err
    assert any(phrase in error for phrase in ("training option", "data option", "Unknown stream"))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have only Unicode file names")
def test_non_utf8_file_names_work_in_every_command(cli, network_path, data_path, tmp_path):
    directory = tmp_path / os.fsdecode(b"caf\xe9")
    directory.mkdir()
    model, data = shutil.copy(network_path, directory / directory.name), shutil.copy(data_path, directory)
    options = ["--model", model, "--data", data, "--samples", 2]
    assert "white-box" in cli("attack", "ifgsm", *options, "--eps", 0.1, "--steps", 1, "--out", directory / "a").out
    cli("landscape", *options, "--grid", 3, "--set", "variants=['plain']", "--out", directory / "a.png")
    shutil.copy(network_path, directory / "m.safetensors")
    (directory / "s.toml").write_text("data='motions.npz'\nmodels=['m.safetensors']\nbudgets=0.1\nattacks='noise'")
    cli("run", directory / "s.toml", "--out", directory)
    assert "m.safetensors" in (directory / "report.html").read_text(encoding="utf-8")
