import numpy as np
import pytest
import torch
from support.plugin_components import install_plugins

import feint
from feint import registry
from feint.skeleton.networks.config import NetworkConfig
from feint.workflows.train import TrainingJob


@pytest.mark.parametrize("name", registry.NETWORKS)
def test_train_updates_every_weight_on_custom_layout_and_length(name, tmp_path):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(12, 3, 13, 7, 2)), np.arange(12) % 3
    np.savez(tmp_path / "own.npz", x_train=x, y_train=y, x_test=x[:3], y_test=y[:3], parents=[1, -1, 1, 2, 1, 4, 4])
    data = feint.load_dataset(tmp_path / "own.npz")
    model = feint.train(name, data, width=0.125, epochs=2, batch_size=4, stream="both")
    untrained = NetworkConfig(network=name, classes=3, width=0.125, stream="both").build(data.domain)
    unchanged = [
        key for key, weight in untrained.named_parameters() if torch.equal(weight, model.module.get_parameter(key))
    ]
    assert [key for key in unchanged if not key.endswith("bias")] == []
    assert model(data.test.x).shape == (3, 3)
    assert not model.training


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 100 * 75 * 2.5),
        ({"recipe": "paper"}, 100 * 80 * 2.5),
        ({"epochs": 3, "defense": "trades", "defense_options": {"steps": 4}}, 100 * 3 * (5 + 4)),
        ({"defense": "beat", "defense_options": {"epochs": 2, "steps": 4}}, 100 * 2 * (2 * 4 + 2)),
    ],
)
def test_estimate_gradient_passes_follows_recipe_and_defense(options, expected):
    assert TrainingJob(network="stgcn", **options).estimate_gradient_passes(100) == expected


def test_build_untrained_model_has_architecture_of_trained_model(network, data):
    model = TrainingJob(network="stgcn", width=0.125).build_untrained_model(data)
    assert model.metadata == {key: network.metadata[key] for key in ("source", "class_names")}
    assert model(data.test.x).shape == network(data.test.x).shape
    assert not model.training


def test_train_records_plugin_defense_under_its_registered_name(data, tmp_path, monkeypatch):
    install_plugins(tmp_path, monkeypatch)
    options = {"defense": "Logit-Decay", "defense_options": {"weight": 2.0}}
    plain, defended = (feint.train("conv", data, epochs=2, **changes) for changes in ({}, options))
    assert defended.metadata["defense"] == {"logit-decay": {"weight": 2.0}}
    assert defended(data.test.x).norm() < plain(data.test.x).norm()
    assert TrainingJob(network="conv", epochs=2, **options).estimate_gradient_passes(10) == 50


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": "conv", "recipe": "paper"}, "'conv' has no paper_preset"),
        ({"network": "not-a-spec"}, "must be a NetworkSpec"),
        ({"network": "stgcn", "defense": "not-a-defense"}, "must be a subclass of feint.defenses.Defense"),
        ({"network": "stgcn", "defense": "feint.defenses:TRADES"}, "Unknown defense"),
        ({"network": "stgcn", "defense_options": {"eps": 0.1}}, "'eps' is an option of a defense"),
    ],
)
def test_make_defense_rejects_invalid_job(options, message, tmp_path, monkeypatch):
    install_plugins(tmp_path, monkeypatch)
    with pytest.raises(feint.FeintError, match=message):
        TrainingJob(**options).make_defense()


def test_cache_path_changes_with_plugin_source(data, tmp_path, monkeypatch):
    install_plugins(tmp_path, monkeypatch, "edited = edited_network:SPEC")
    job, paths = TrainingJob(network="edited"), []
    for version in (1, 1, 2):
        (tmp_path / "edited_network.py").write_text(
            f"from support.plugin_components import CONV as SPEC\nV = {version}"
        )
        paths.append(job.get_cache_path(data))
    assert paths[0] == paths[1] != paths[2]
