"""The feature layers and activations that a method reads during a fit."""

import pytest
import torch
from support.universal import BUDGET, make_quick_method

import feint
from feint import registry
from feint.models.features import extract_features, find_feature_layers
from feint.models.inference import optimize_for_inference
from feint.skeleton.layout import NTU
from feint.skeleton.networks.config import NetworkConfig
from feint.universal import GDUAP

DOMAIN = feint.SkeletonDomain(layout=NTU)
CLIPS = 1 + 0.01 * torch.randn(6, *DOMAIN.shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", registry.NETWORKS)
@pytest.mark.usefixtures("on_cpu")
def test_extract_features_keeps_samples_independent(name):
    model = feint.Classifier(NetworkConfig(network=name, classes=3, width=0.125).build(DOMAIN).eval(), DOMAIN)
    inference_model, x = (
        optimize_for_inference(model, precision="float32"),
        CLIPS[:3] * torch.arange(1.0, 4).view(3, 1, 1, 1, 1),
    )
    layers = find_feature_layers(inference_model)[1:2]
    torch.testing.assert_close(
        extract_features(inference_model, x, layers)[0][1:2],
        extract_features(inference_model, x[1:2], layers)[0],
        atol=1e-3,
        rtol=1e-3,
    )


@pytest.mark.usefixtures("on_cpu")
def test_feature_layers_are_detected_or_named(convnet, images):
    assert find_feature_layers(optimize_for_inference(convnet)) == ["2", "5"]
    assert extract_features(optimize_for_inference(convnet), images[0], ["5"])[0].shape == (24, 64, 8)
    with pytest.raises(feint.FeintError, match="Unknown layer"):
        GDUAP(layers=["nine"]).fit(convnet, None, BUDGET)


def test_feature_layers_of_transformer_are_its_blocks(images):
    from timm.models import VisionTransformer

    module = VisionTransformer(img_size=16, patch_size=4, num_classes=4, embed_dim=12, depth=2, num_heads=2)
    model = feint.Classifier(module, feint.ImageDomain(size=16))
    assert find_feature_layers(optimize_for_inference(model)) == ["blocks.0", "blocks.1"]
    assert make_quick_method("sv-uap").fit(model, feint.Split.of(images[0]), BUDGET).delta.abs().min() > 0


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_feature_layers_raises_for_scripted_model(convnet):
    scripted = feint.Classifier(torch.jit.script(convnet.module), convnet.domain)
    with pytest.raises(feint.FeintError, match="no feature layers"):
        feint.universal.GDUAP(passes=64).fit(scripted, None, BUDGET)
