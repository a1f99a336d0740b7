import pytest
import torch
from support import WrappedModule
from support.commands import run_evaluate
from support.predictors import NumpyPredictor

import feint

BUDGET = feint.Linf(0.2)


def test_predictor_is_scored_by_its_own_logits(mlp, data):
    predictor, x = NumpyPredictor(data.domain), data.test.x
    assert isinstance(predictor, feint.Predictor)
    assert isinstance(mlp, feint.Predictor)
    y = predictor.predict_logits(x).argmax(1)
    adversarial = feint.attacks.IFGSM(steps=2)(mlp, x, data.test.y, BUDGET)
    expected = predictor.predict_logits(adversarial).argmax(1) != y
    assert expected.any()
    assert torch.equal(feint.evaluate(predictor, x, adversarial, y, BUDGET).is_successful, expected)


def test_victim_module_is_neither_copied_nor_differentiated(mlp, clips):
    class UncopyableModule(WrappedModule):
        def __deepcopy__(self, memo):
            raise SystemExit("A victim must not be copied.")

    gradient_modes = set()
    module = UncopyableModule(mlp.module, before=lambda x: gradient_modes.add(torch.is_grad_enabled()) or x)
    feint.evaluate(feint.Classifier(module, mlp.domain), clips[0], clips[0], clips[1], BUDGET)
    assert gradient_modes == {False}


def test_predictor_is_a_victim_but_not_a_surrogate_in_commands(cli, network_path, data_path, tmp_path):
    reference, output_path = "support.predictors:build_predictor", tmp_path / "a.safetensors"
    options = ["--data", data_path, "--eps", 0.1, "--steps", 1, "--out", output_path]
    assert "a victim but not a surrogate" in cli("attack", "ifgsm", "--model", reference, *options, expect=2).err
    cli("attack", "ifgsm", "--model", network_path, *options)
    (result,) = run_evaluate(cli, output_path, reference)["results"]
    assert (result["relation"], result["samples"]) == ("black-box", 40)


def test_incomplete_predictor_is_rejected_with_the_missing_members(clips):
    with pytest.raises(feint.FeintError, match="without domain, class_count, fingerprint, predict_logits"):
        feint.evaluate(torch.nn.Flatten(), clips[0], clips[0], clips[1], BUDGET)
