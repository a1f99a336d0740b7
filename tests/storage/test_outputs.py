import itertools

import pytest

import feint


def test_suffix_of_another_format_is_rejected(cli, network, network_path, data_path, tmp_path):
    for command, name in itertools.product((["attack", "noise"], ["universal", "fff"]), ("x.npy", "x.PTH")):
        arguments = ["--model", network_path, "--data", data_path, "--eps", 0.1, "--out", tmp_path / name]
        assert "x.safetensors" in cli(*command, *arguments, expect=2).err
    with pytest.raises(feint.FeintError, match=r"not \.pt"):
        feint.save_model(network, tmp_path / "x.pt")
    assert not list(tmp_path.iterdir())
