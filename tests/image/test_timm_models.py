import pytest
import timm

import feint


@pytest.mark.parametrize("name", ["vit_small_patch14_dinov2", "vit_base_patch16_clip_224.openai"])
def test_model_without_a_classifier_head_is_rejected_before_the_download(name, monkeypatch):
    monkeypatch.delattr(timm, "create_model")
    with pytest.raises(feint.FeintError, match="no classifier head"):
        feint.load_model(f"timm:{name}")
