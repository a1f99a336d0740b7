import pytest

import feint
from feint.bayesian import finetuning, posterior


@pytest.mark.parametrize(
    ("module", "kind", "attack"),
    [(posterior, "heads", feint.attacks.TASAR(heads=1)), (finetuning, "fine-tuned", feint.attacks.BA(epochs=1))],
)
def test_new_code_version_invalidates_fitted_weights(module, kind, attack, mlp, data, tmp_path, monkeypatch):
    monkeypatch.setenv("FEINT_CACHE", str(tmp_path))
    for version in (1, 1, 2):
        monkeypatch.setattr(module, "VERSION", version)
        attack.fit(mlp, data.train[:32])
    assert len(list((tmp_path / kind).glob("*.safetensors"))) == 2
