"""The interface that `Run` and `Recipe` offer to the author of an attack."""

import pytest
import torch
import torch.nn.functional as F
from support.attacks import (
    BUDGET,
    EPS,
    assert_mostly_close,
    compute_gradient,
    compute_loss_gradient,
    normalize_n1,
    take_sign_step,
)

import feint
from feint.attacks import ENS, IFGSM, Recipe, attack_cross_entropy


def make_custom_attack(make_recipe, steps=1):
    """Return an attack whose recipe is `make_recipe(run)`."""

    class CustomAttack(IFGSM):
        def recipe(self, run):
            return make_recipe(run)

    return CustomAttack(steps=steps)


def test_n1_rule_steps_along_the_gradient_over_its_mean_absolute_value(mlp, clips):
    x, y = clips
    expected = x + (0.1 * EPS * normalize_n1(compute_loss_gradient(mlp, x, y))).clamp(-EPS, EPS)
    assert_mostly_close(IFGSM(steps=1, rule="n1", step_size=0.1)(mlp, x, y, BUDGET), expected)


def test_gradient_of_differentiates_any_objective_and_counts_one_pass(mlp, clips):
    class MaximizeNorm(IFGSM):
        def recipe(self, run):
            return Recipe(estimate=lambda x: run.gradient_of(lambda chunk, _: chunk.square().flatten(1).sum(1), x))

    result = MaximizeNorm(steps=2, step_size=0.5).run(mlp, *clips, feint.Linf(0.03))
    torch.testing.assert_close(result.adversarial, clips[0] + 0.03 * clips[0].sign())
    assert result.gradient_passes == 2


@pytest.mark.parametrize(
    ("loss", "actual"),
    [
        (lambda logits, criterion: F.cross_entropy(logits, criterion.classes), r"shape \(\)"),
        (lambda logits, criterion: logits.square(), r"shape \(7, 8\)"),
        (lambda logits, criterion: logits.amax(1, keepdim=True), r"shape \(7, 1\)"),
        (lambda logits, criterion: logits.sum().item(), "float"),
    ],
    ids=["scalar", "per class", "column", "not a tensor"],
)
def test_gradient_rejects_a_loss_without_one_value_per_sample(loss, actual, mlp, clips):
    with pytest.raises(feint.FeintError, match=rf"'loss'.*shape \(7,\) or \(\.\.\., 7\), got {actual}"):
        make_custom_attack(lambda run: Recipe(loss=loss))(mlp, *clips, BUDGET)


def test_gradient_rejects_a_per_class_loss_when_the_sample_count_equals_the_class_count(mlp, data):
    attack = make_custom_attack(lambda run: Recipe(loss=lambda logits, criterion: logits.square()))
    with pytest.raises(feint.FeintError, match="one value per sample"):
        attack(mlp, data.test[:8].x, data.test[:8].y, BUDGET)


@pytest.mark.parametrize("leading_shape", [(1,), (8,), (2, 4)])
def test_gradient_averages_the_leading_axes_of_a_loss(leading_shape, mlp, data):
    def repeat_loss(logits, criterion):
        return attack_cross_entropy(logits, criterion).expand(*leading_shape, -1)

    x, y = data.test[:8].x, data.test[:8].y
    actual = make_custom_attack(lambda run: Recipe(loss=repeat_loss))(mlp, x, y, BUDGET)
    torch.testing.assert_close(actual, IFGSM(steps=1)(mlp, x, y, BUDGET))


def test_extract_features_is_differentiable_in_gradient_of(convnet, images):
    def make_recipe(run):
        layers = run.find_feature_layers()
        assert layers == ["2", "5"]

        def compute_feature_energy(chunk, indices):
            (features,) = run.extract_features(chunk, layers[:1])
            assert features.shape == (len(run.clean[indices]), 16 * 16, 8)
            return features.square().sum((1, 2))

        return Recipe(estimate=lambda x: run.gradient_of(compute_feature_energy, x))

    x, y = images
    result = make_custom_attack(make_recipe).run(convnet, x, y, BUDGET)
    gradient = compute_gradient(lambda x: convnet.module[:3](x).square(), x)
    assert_mostly_close(result.adversarial, take_sign_step(x, x, gradient).clamp(0, 1))
    assert result.gradient_passes == 1


def test_extract_features_returns_the_logits_of_the_selected_surrogate(mlp, other_mlp, clips):
    outputs = []

    class RecordFeatures(ENS):
        def recipe(self, run):
            model = run.models[1]
            outputs.extend(run.extract_features(run.clean, run.find_feature_layers(model), model, with_logits=True))
            return Recipe()

    RecordFeatures(steps=0)([mlp, other_mlp], *clips, BUDGET)
    torch.testing.assert_close(outputs[-1].cpu(), other_mlp(clips[0]))


def test_extract_features_rejects_an_unknown_layer(convnet, images):
    with pytest.raises(feint.FeintError, match="missing"):
        make_custom_attack(lambda run: run.extract_features(run.clean, ["missing"]))(convnet, *images, BUDGET)
