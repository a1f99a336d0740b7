import copy

import pytest
from support import wrap_model

import feint


def test_fingerprint_covers_weights_and_plain_attributes(mlp, other_mlp):
    models = [mlp, other_mlp, wrap_model(mlp), wrap_model(mlp, after=lambda logits: 2 * logits)]
    assert len({model.fingerprint for model in models}) == 4
    assert copy.deepcopy(mlp).fingerprint == mlp.fingerprint


def test_cache_key_covers_the_domain_and_attributes_that_change_only_the_gradient(mlp):
    def scale_gradient(factor):
        return wrap_model(mlp, before=lambda x: x.detach() + factor * (x - x.detach()))

    other_unit = feint.Classifier(mlp.module, mlp.domain.replace(metres_per_unit=0.001))
    assert scale_gradient(0).fingerprint == scale_gradient(1).fingerprint
    assert scale_gradient(1).cache_key == scale_gradient(1).cache_key != scale_gradient(0).cache_key
    assert other_unit.cache_key != mlp.cache_key


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("wrong_size", "fails on inputs of shape"),
        ("dict", "logits of shape (2, classes), got none"),
        ("classes", "of torch.int64"),
        ("squeezing", "got shape (8,)"),
        ("without_backward", "inplace operation"),
        ("program", "torch.export program"),
        ("fixed_batch", "fails on inputs of shape"),
    ],
)
def test_faulty_module_gives_a_one_line_error_that_names_it(name, message, cli, data_path, tmp_path):
    options = ["--data", data_path, "--eps", 0.01, "--steps", 1, "--samples", 1, "--out", tmp_path / "a", "--no-checks"]
    (line,) = cli(
        "attack", "ifgsm", "--model", f"support.faulty_models:build_{name}", *options, expect=2
    ).err.splitlines()
    assert f"build_{name}" in line
    assert message in line
