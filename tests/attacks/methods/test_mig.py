"""MIG against its equation."""

from support.attacks import BUDGET, assert_mostly_close, compute_gradient, take_sign_step

from feint.attacks import MIG


def test_mig_lowers_the_mean_probability_along_the_path(mlp, clips):
    x, y = clips
    path_gradient = compute_gradient(lambda x: -sum(mlp(x * i / 5).softmax(1)[range(7), y] for i in range(1, 6)), x)
    assert_mostly_close(MIG(steps=1, scales=5)(mlp, x, y, BUDGET), take_sign_step(x, x, path_gradient))
