"""Properties that hold for every registered attack."""

import pytest
import torch
from support import train_mlp, wrap_model
from support.attacks import BUDGET, every_attack, make_quick_attack

import feint
from feint import registry
from feint.attacks import BA, CIASA, DIM, MIFGSM, MIG, SMART, TASAR

every_gradient_attack = pytest.mark.parametrize("name", [name for name in registry.ATTACKS if name != "noise"])


@every_attack
@pytest.mark.parametrize("budget", [feint.Linf(0.03), feint.L2(0.5)], ids=str)
def test_attack_respects_the_budget_and_does_not_clip_coordinates(name, budget, mlp, data, clips):
    x = 3 * clips[0] + 1
    adversarial = make_quick_attack(name, mlp, data.train)(
        mlp, x, (clips[1] + 1) % 8 if name == "dim" else mlp(x).argmax(1), budget
    )
    assert 0 < budget.compute_norm(adversarial.double() - x).max() <= budget.eps
    assert adversarial.min() < -1
    assert adversarial.max() > 2


@every_attack
def test_attack_with_zero_budget_returns_the_input_bit_for_bit(name, mlp, data, clips):
    x = clips[0].clone()
    x[0, 0, 0, 0] = -0.0
    assert (
        make_quick_attack(name, mlp, data.train)(mlp, x, clips[1], feint.Linf(0)).numpy().tobytes()
        == x.numpy().tobytes()
    )


@every_gradient_attack
def test_attack_raises_the_label_loss_and_lowers_the_target_loss(name, mlp, data, clips):
    x, y, attack = clips[0], mlp(clips[0]).argmax(1), make_quick_attack(name, mlp, data.train)
    loss, target = torch.nn.functional.cross_entropy, feint.random_targets(x, y, 8)
    assert loss(mlp(attack(mlp, x, y, feint.Linf(0.05))), y) > 1.1 * loss(mlp(x), y)
    assert loss(mlp(attack(mlp, x, y, feint.Linf(0.05), target=target)), target) < loss(mlp(x), target) - 0.1


@every_attack
@pytest.mark.parametrize("batch_size", [1, 3])
def test_attack_does_not_depend_on_the_batch_size(name, batch_size, mlp, data, clips):
    attack, budget = make_quick_attack(name, mlp, data.train), feint.Linf(0.05)
    expected = attack(mlp, *clips, budget)
    actual = torch.cat(
        [attack(mlp, x, y, budget) for x, y in zip(*(tensor.split(batch_size) for tensor in clips), strict=True)]
    )
    assert ((expected - actual).abs() > 1e-4).float().mean() < 0.002  # rounding may flip the sign of a tiny gradient


@every_gradient_attack
def test_attack_output_is_finite_for_huge_logits_and_zero_length_bones(name, mlp, data, clips):
    x = clips[0].clone()
    x[:, :, :, 5] = x[:, :, :, 4]
    saturated_model = wrap_model(mlp, after=lambda logits: 1e4 * logits)
    attack = make_quick_attack(name, saturated_model, data.train, **({"rate": 1e-9} if name == "ba" else {}))
    assert attack.run(saturated_model, x, clips[1], feint.Linf(0.05)).adversarial.isfinite().all()


@every_attack
def test_attack_supports_two_classes(name, data):
    train = data.train[data.train.labels < 2]
    model = feint.Classifier(train_mlp(train, 0), data.domain)
    x, y = train[:3].x, train[:3].y
    assert not torch.equal(make_quick_attack(name, model, train)(model, x, y, feint.Linf(0.05), target=1 - y), x)


@pytest.mark.parametrize("name", ["ifgsm", "mifgsm", "dim", "mig", "ens", "svre", "ba", "tasar"])
def test_attack_supports_images(name, convnet, images):
    x, y = images
    adversarial = make_quick_attack(name, convnet, feint.Split.of(x, y))(convnet, x, y, feint.Linf("32/255"))
    assert adversarial.min() >= 0
    assert adversarial.max() <= 1
    assert (convnet(adversarial).argmax(1) != y).float().mean() > 0.25


@every_gradient_attack
def test_attack_reports_the_actual_gradient_pass_count(name, mlp, other_mlp, data, clips):
    backward_calls = []

    def register_counter(logits):
        if logits.requires_grad and len(logits) == 7:
            logits.register_hook(lambda gradient: backward_calls.append(1))
        return logits

    models = [
        wrap_model(model, after=register_counter) for model in ([mlp, other_mlp] if name in ("ens", "svre") else [mlp])
    ]
    result = make_quick_attack(name, models, data.train).run(models, *clips, feint.Linf(0.01))
    assert result.gradient_passes == len(backward_calls)


@pytest.mark.parametrize(
    ("attack", "ablation"),
    [
        (MIFGSM(), {"momentum": 0}),
        (DIM(), {"probability": 0}),
        (MIG(scales=4), {"scales": 1}),
        (MIG(scales=2), {"momentum": 0}),
        (SMART(), {"perceptual": 0}),
        (CIASA(), {"realism": 0}),
        (CIASA(), {"smoothness": 0}),
        (BA(epochs=3, draws=2, rate=0.1), {"scale": 0}),
        (BA(epochs=3, draws=1, rate=0.1), {"radius": 0}),
        (TASAR(), {"motion": (0, 0.1)}),
        (TASAR(), {"motion": (0.1, 0)}),
        (TASAR(), {"draws": 0}),
        (TASAR(), {"sigma": 0}),
        (TASAR(), {"radius": 0}),
        (TASAR(), {"momentum": 0}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else type(value).__name__,
)
def test_ablating_any_term_changes_the_result(attack, ablation, mlp, data, clips):
    full, ablated = (
        a.replace(steps=8).fit(mlp, data.train)(mlp, *clips, BUDGET) for a in (attack, attack.replace(**ablation))
    )
    assert ((full - ablated).abs() > 1e-4).float().mean() > 0.002
