import json

import pytest
import torch
from torchvision.transforms.functional import to_pil_image

import feint

pytestmark = pytest.mark.slow


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers", reason="needs the hf extra")


@pytest.fixture
def original(transformers, tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.ViTConfig(image_size=16, patch_size=8, id2label={0: "cat", 1: "dog"}, **sizes)
    model = transformers.ViTForImageClassification(config).eval()
    model.save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size=16, image_mean=[0.1, 0.5, 0.7], image_std=[0.2, 0.3, 0.4]).save_pretrained(
        tmp_path
    )
    return model


@pytest.mark.parametrize("is_bgr", [False, True])
def test_model_matches_its_processor_and_names_its_classes(is_bgr, transformers, original, tmp_path):
    if is_bgr:
        transformers.MobileViTImageProcessor(size=16, crop_size=16).save_pretrained(tmp_path)
    pixels = torch.randint(256, (3, 16, 16), dtype=torch.uint8)
    inputs = transformers.AutoImageProcessor.from_pretrained(tmp_path)(to_pil_image(pixels), return_tensors="pt")
    model = feint.load_model(f"hf:{tmp_path}")
    assert torch.allclose(model(pixels[None] / 255), original(**inputs).logits, atol=1e-5)
    assert (model.domain.size, model.class_names) == (16, ["cat", "dog"])
    assert model.cache_key == feint.load_model(f"hf:{tmp_path}").cache_key


def test_classifier_takes_a_transformers_output(original):
    x = torch.rand(3, 3, 16, 16)
    assert torch.equal(feint.Classifier(original, feint.ImageDomain(size=16))(x), original(x).logits)


def test_model_without_a_trained_head_is_rejected(original, tmp_path):
    original.vit.save_pretrained(tmp_path)
    with pytest.raises(feint.FeintError, match="no trained classifier head"):
        feint.load_model(f"hf:{tmp_path}")


def test_pickled_weights_are_rejected(original, tmp_path):
    (tmp_path / "model.safetensors").unlink()
    torch.save(original.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(feint.FeintError, match="safetensors"):
        feint.load_model(f"hf:{tmp_path}")


def test_repository_code_is_not_run(transformers, tmp_path):
    auto_map = {"AutoConfig": "custom.Config", "AutoModelForImageClassification": "custom.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "custom", "auto_map": auto_map}))
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'marker')!r}, 'w')")
    with pytest.raises(feint.FeintError, match="no code of its own"):
        feint.load_model(f"hf:{tmp_path}")
    assert not (tmp_path / "marker").exists()
