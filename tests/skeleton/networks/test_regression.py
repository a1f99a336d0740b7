import pytest
from support.regression import VARIANTS, compute_outputs, load_outputs

from feint.registry import builtin


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", builtin.NETWORKS)
def test_network_reproduces_stored_logits_and_input_gradients(name, variant):
    actual, expected = compute_outputs(name, variant), load_outputs(name, variant)
    # Rounding differs between CPUs. It can switch a ReLU, which changes the gradient far more than the logits.
    for key, tolerance in {"logits": 1e-4, "joint_gradient": 2e-2, "frame_gradient": 2e-2}.items():
        assert (actual[key] - expected[key]).norm() < tolerance * expected[key].norm(), key
