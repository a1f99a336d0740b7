import pytest
import torch
from support import wrap_model

import feint
from feint.evaluation.checks import check_accuracy, find_model_warnings
from feint.loading.alignment import check_domain
from feint.models.inference import optimize_for_inference


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"after": lambda logits: logits.softmax(1)}, "returns probabilities"),
        ({"before": lambda x: (100 * x).round() / 100}, "rounds"),
        ({"before": lambda x: x + 0.01 * torch.randn_like(x)}, "is random"),
        ({"before": torch.zeros_like}, "ignores its input"),
    ],
)
def test_model_warnings_name_each_cause_of_masked_gradients(functions, message, mlp, data):
    assert find_model_warnings(optimize_for_inference(mlp), data.test, is_surrogate=True) == []
    (actual,) = find_model_warnings(optimize_for_inference(wrap_model(mlp, **functions)), data.test, is_surrogate=True)
    assert message in actual


def test_accuracy_check_names_the_likely_cause_of_a_mismatch(network, mlp, data):
    x, y = data.train.x, data.train.y
    assert check_accuracy(optimize_for_inference(network), "it", data.test) == []
    for model, test, cause in [
        (mlp, feint.Split.of(x, y + 1), "labels count from 1"),
        (wrap_model(mlp, after=lambda z: torch.cat([z[:, :1] - 99, z], 1)), data.train, "extra first output"),
        (network, feint.Split.of(1000 * x, y), "millimeters"),
        (network, feint.Split.of(x.flip(3), y), "joint or channel order"),
    ]:
        with pytest.raises(feint.FeintError, match=cause):
            check_accuracy(optimize_for_inference(model), "it", test)
    for parents, cause in ((range(-1, 19), "connected differently"), (range(-1, 24), "joints")):
        with pytest.raises(feint.FeintError, match=cause):
            check_domain(network, "it", feint.SkeletonDomain(layout=feint.Layout(parents=list(parents)), frames=16))
