import pytest
import torch
from support.plugin_components import install_plugins

import feint
from feint import registry
from feint.models.features import extract_features, find_feature_layers
from feint.models.inference import optimize_for_inference
from feint.registry import builtin
from feint.skeleton.networks.config import NetworkConfig

NETWORKS = ["conv", "recurrent", "linear"]
BUDGET = feint.Linf(0.05)
FAST_OPTIONS = {
    "steps": 2,
    "passes": 64,
    "batch_size": 4,
    "epochs": 1,
    "draws": 1,
    "heads": 1,
    "impression_steps": 1,
    "width": 0.05,
}


@pytest.fixture(autouse=True)
def plugins(tmp_path, monkeypatch):
    install_plugins(tmp_path, monkeypatch)


def make_fast_method(components, name):
    method_class = components.load_component(name)
    options = FAST_OPTIONS | ({"batch_size": 1} if name == "fff" else {})
    return method_class(**{key: value for key, value in options.items() if key in method_class.model_fields})


@pytest.mark.parametrize("defense", [None, *builtin.DEFENSES])
@pytest.mark.parametrize("name", NETWORKS)
def test_plugin_network_trains_saves_and_loads(name, defense, data, tmp_path):
    options = {} if defense is None else make_fast_method(registry.DEFENSES, defense).model_dump()
    model = feint.train(name, data, epochs=1, stream="both", defense=defense, defense_options=options)
    feint.save_model(model, tmp_path / "model.safetensors")
    loaded = feint.load_model(tmp_path / "model.safetensors")
    assert torch.equal(loaded(data.test.x), model(data.test.x))
    inference_model = optimize_for_inference(loaded, precision="float32")
    torch.testing.assert_close(inference_model.predict_logits(data.test.x), model(data.test.x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("attack_name", builtin.ATTACKS)
@pytest.mark.parametrize("name", NETWORKS)
def test_plugin_network_supports_attack(name, attack_name, data, clips):
    (x, y), model = clips, feint.train(name, data, epochs=1)
    surrogates = [model, model] if attack_name in ("ens", "svre") else model
    adversarial = make_fast_method(registry.ATTACKS, attack_name).fit(surrogates, data.train)(surrogates, x, y, BUDGET)
    assert 0 < (adversarial - x).abs().max() <= BUDGET.eps + 1e-6


@pytest.mark.parametrize("method_name", ["sv-uap", "fff", "gd-uap", "pd-ua", "nag", "gm-tuap", "aaa", "feint"])
@pytest.mark.parametrize("name", NETWORKS)
def test_plugin_network_supports_feature_based_universal_method(name, method_name, data, clips):
    model = feint.train(name, data, epochs=1)
    perturbation = make_fast_method(registry.UNIVERSAL, method_name).fit(model, data.train, BUDGET)
    assert 0 < (perturbation(clips[0]) - clips[0]).abs().max() <= BUDGET.eps + 1e-6


@pytest.mark.parametrize(
    ("name", "expected_shapes"), [("conv", [(160, 8), (160, 6)]), ("recurrent", [(1, 3)]), ("linear", [(1, 3)])]
)
@pytest.mark.usefixtures("on_cpu")
def test_adapter_exposes_per_sample_channels_last_features(name, expected_shapes, data):
    domain = data.domain.replace(persons=2)
    network = NetworkConfig(network=name, classes=3).build(domain).eval()
    model = optimize_for_inference(feint.Classifier(network, domain), precision="float32")
    x, layers = torch.randn(4, *domain.shape), find_feature_layers(model)
    features = extract_features(model, x, layers)
    assert [feature.shape[1:] for feature in features] == expected_shapes
    torch.testing.assert_close([feature[1:2] for feature in features], extract_features(model, x[1:2], layers))


@pytest.mark.usefixtures("on_cpu")
def test_plugin_network_trains_and_predicts_in_bfloat16(data, monkeypatch):
    monkeypatch.setattr("feint.models.inference.MIN_BFLOAT16_MULTIPLY_ADDS", 0)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    model = feint.train("conv", data, epochs=1, seed=1)
    inference_model = optimize_for_inference(model)
    assert inference_model.dtype == torch.bfloat16
    torch.testing.assert_close(inference_model.predict_logits(data.test.x), model(data.test.x), atol=0.05, rtol=0)


def test_adapter_rejects_module_with_wrong_output_shape(data):
    with pytest.raises(feint.FeintError, match=r"'wrong-shape' must return logits of shape \(1, 8\).*got \(1, 960\)"):
        feint.train("wrong-shape", data)


def test_plugin_network_has_a_cache_key_that_covers_its_code(data, monkeypatch):
    model = feint.train("linear", data, epochs=1)
    expected = model.cache_key
    assert model.has_third_party_code
    assert model.cache_key == expected
    monkeypatch.setattr("feint.storage.code_hash.hash_file", lambda path: "edited")
    assert model.cache_key != expected
