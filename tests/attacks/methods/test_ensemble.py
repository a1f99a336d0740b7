"""ENS and SVRE against their equations."""

import torch
from support.attacks import BUDGET, assert_mostly_close, compute_loss_gradient, normalize_n1, take_sign_step

from feint.attacks import ENS, SVRE
from feint.runtime.rng import make_generator


def test_ens_and_svre_match_their_equations(mlp, other_mlp, clips):
    (x, y), models = clips, [mlp, other_mlp]
    ensemble_gradient = compute_loss_gradient(lambda x: (mlp(x) + other_mlp(x)) / 2, x, y)
    assert_mostly_close(ENS(steps=1)(models, x, y, BUDGET), take_sign_step(x, x, ensemble_gradient))
    inner_x, momentum = x, 0
    for k in torch.randint(2, (8,), generator=make_generator(0, 0)):
        momentum = momentum + normalize_n1(
            compute_loss_gradient(models[k], inner_x, y) - compute_loss_gradient(models[k], x, y) + ensemble_gradient
        )
        inner_x = take_sign_step(inner_x, x, momentum)
    assert_mostly_close(SVRE(steps=1)(models, x, y, BUDGET), take_sign_step(x, x, momentum))
