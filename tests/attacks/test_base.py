"""Validation of an attack's arguments and output, and the properties that it declares."""

import pytest
import torch
from support import wrap_model
from support.attacks import every_attack
from support.memory import AllocationRecorder
from torch import Tensor

import feint
from feint.attacks import BA, IFGSM, MIFGSM, TASAR, Attack, AttackResult, Noise
from feint.loading.methods import make_attack


def test_call_warns_about_samples_without_a_gradient(mlp, clips):
    constant = wrap_model(mlp, after=lambda logits: torch.ones_like(logits))
    with pytest.warns(UserWarning, match="7 of 7 samples had no gradient"):
        assert torch.equal(MIFGSM(steps=2)(constant, *clips, feint.Linf(0.1)), clips[0])


def test_run_rejects_image_inputs_and_budgets_in_the_wrong_units(convnet, images):
    x, y = images
    with pytest.raises(feint.FeintError, match="Type 8/255"):
        Noise()(convnet, x, y, feint.Linf(8))
    with pytest.raises(feint.FeintError, match=r"Undo the normali[sz]ation"):
        Noise()(convnet, (x - 0.45) / 0.22, y, feint.Linf(0.03))
    with pytest.raises(feint.FeintError, match="SMART needs skeletons"):
        feint.attacks.SMART()(convnet, x, y, feint.Linf(0.03))
    rounded_x = x.clone()
    rounded_x[0, 0, 0, 0] = -3e-8
    assert Noise()(convnet, rounded_x, y, feint.Linf(0.03)).min() >= -3e-8


def test_invalid_arguments_raise_descriptive_errors(mlp, other_mlp, data, clips):
    x, y, budget = *clips, feint.Linf(0.1)
    for call, message in [
        (lambda: MIFGSM(momentun=1), "Did you mean 'momentum'"),
        (lambda: IFGSM(momentum=1), "Unknown IFGSM option"),
        (lambda: IFGSM(steps=-1), "'steps'"),
        (lambda: TASAR()(mlp, x, y, budget), "not been fitted"),
        (lambda: TASAR().fit(mlp, data.train)(other_mlp, x, y, budget), "not been fitted"),
        (lambda: IFGSM()([mlp, other_mlp], x, y, budget), "one model"),
        (lambda: IFGSM()(mlp.module, x, y, budget), "Wrap the model"),
        (lambda: IFGSM()(mlp, x[:, :, :, :19], y, budget), "shape"),
        (lambda: IFGSM()(mlp, x, y + 5, budget), "counted from 0"),
        (lambda: IFGSM()(mlp, x * torch.nan, y, budget), "NaN"),
        (lambda: IFGSM()(mlp, x, y, 0.1), "Linf"),
        (lambda: IFGSM()(mlp, x, y[:3], budget), r"shape \(7,\), one per input, got \(3,\)"),
        (lambda: IFGSM()(mlp, x, y, budget, target=y[:3]), r"'target'.*\(7,\), got \(3,\)"),
        (lambda: IFGSM()(mlp, x, y, budget, target=y), "own label"),
    ]:
        with pytest.raises(feint.FeintError, match=message):
            call()


def test_budget_check_covers_every_chunk_without_a_float64_copy(mlp: feint.Classifier) -> None:
    class ShiftLastSample(Attack):
        shift: float

        def perturb_inputs(self, models: list, x: Tensor, criterion: object, budget: object) -> AttackResult:
            adversarial = x.clone()
            adversarial[-1] += self.shift
            return AttackResult(adversarial, 0)

    x, y = torch.ones(1000, *mlp.domain.shape), torch.zeros(1000, dtype=torch.long)
    with AllocationRecorder() as recorder:
        ShiftLastSample(shift=0.05).run(mlp, x, y, feint.Linf(0.1))
    assert recorder.max_bytes == x.nbytes
    with pytest.raises(feint.FeintError, match="exceeds its budget"):
        ShiftLastSample(shift=0.2).run(mlp, x, y, feint.Linf(0.1))


@every_attack
def test_builtin_attack_declares_its_properties(name):
    attack = make_attack(name, {})
    assert attack.requires_fit == (name in ("ba", "tasar"))
    assert attack.is_control == (name == "noise")
    assert attack.get_precision() == "auto"
    assert attack.estimate_fit_passes(10) == {"ba": 1000, "tasar": 5}.get(name, 0)
    assert attack.count_networks_per_step() == (20 if name == "ba" else 1)
    assert not {"requires_fit", "is_control"} & set(attack.model_dump())


def test_declared_properties_follow_the_options():
    attack = BA(epochs=3, draws=7, precision="float32")
    assert attack.get_precision() == "float32"
    assert attack.estimate_fit_passes(10) == 150
    assert attack.count_networks_per_step() == 7


def test_requires_fit_is_true_for_a_subclass_that_overrides_fit():
    class CustomFit(IFGSM):
        def fit(self, model, data):
            return self

    assert CustomFit().requires_fit
    assert CustomFit().estimate_fit_passes(10) == 5
