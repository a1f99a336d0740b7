import pytest
from support.plugin_components import install_plugins

import feint
from feint.loading.checkpoints import import_model
from feint.loading.models import make_model_artifact


def test_load_model_rejects_import_path_as_network_name(network, tmp_path):
    artifact = make_model_artifact(network)
    artifact.metadata["source"] = network.metadata["source"] | {"network": "feint.skeleton.networks.stgcn:SPEC"}
    artifact.save(tmp_path / "model.safetensors")
    with pytest.raises(feint.FeintError, match="Unknown network"):
        feint.load_model(tmp_path / "model.safetensors")


def test_import_model_rejects_network_without_key_map(tmp_path, monkeypatch):
    install_plugins(tmp_path, monkeypatch)
    with pytest.raises(feint.FeintError, match="'conv' has no key_map"):
        import_model("conv", [tmp_path / "model.pth"], "ntu60")
