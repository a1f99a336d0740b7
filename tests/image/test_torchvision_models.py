from pathlib import Path

import pytest
import torch
from torchvision import models

import feint


@pytest.fixture
def weights_path(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", None)
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    return tmp_path / "hub/checkpoints" / Path(models.SqueezeNet1_1_Weights.DEFAULT.url).name


def test_model_includes_its_normalization_size_and_class_names(weights_path):
    original, x = models.squeezenet1_1().eval(), torch.rand(1, 3, 224, 224)
    torch.save(original.state_dict(), weights_path)
    model = feint.load_model("torchvision:squeezenet1_1.imagenet1k_v1")
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    assert torch.allclose(model(x), original((x - mean) / std), atol=1e-5)
    assert (model.domain.size, model.class_names[1]) == (224, "goldfish")


def test_weights_file_with_other_objects_is_rejected(weights_path):
    torch.save(torch.nn.ReLU(), weights_path)
    with pytest.raises(feint.FeintError, match="UnpicklingError"):
        feint.load_model("torchvision:squeezenet1_1")


@pytest.mark.parametrize("name", ["resnet51", "resnet50.v9", "fasterrcnn_resnet50_fpn"])
def test_unknown_classifier_is_rejected(name, weights_path):
    with pytest.raises(feint.FeintError, match="Unknown"):
        feint.load_model(f"torchvision:{name}")
