"""DIM against its equation."""

from support.attacks import BUDGET, assert_mostly_close, compute_loss_gradient, take_sign_step

from feint.attacks import DIM
from feint.runtime.rng import PerSampleRNG, hash_samples
from feint.skeleton import transforms


def test_dim_differentiates_through_its_transform(mlp, clips):
    x, y = clips
    gradient = compute_loss_gradient(
        lambda z: mlp(transforms.diversify_clips(z, PerSampleRNG(0, hash_samples(x)).fold_in(0, 0))), x, y
    )
    assert_mostly_close(DIM(steps=1, probability=1)(mlp, x, y, BUDGET), take_sign_step(x, x, gradient))
