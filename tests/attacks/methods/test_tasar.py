"""TASAR against its equations, and the options that match the authors' release."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from support.attacks import BUDGET, Clips, assert_mostly_close, compute_loss_gradient, normalize_n1, take_sign_step
from torch import Tensor

import feint
from feint.attacks import (
    TASAR,
)
from feint.core.dataset import Dataset
from feint.skeleton import tvar


def test_tasar_mixes_the_mean_gradient_over_heads_with_motion_gradients(mlp, data, clips):
    x, y = clips
    tasar = TASAR(steps=1, draws=0, motion=(0.2, 0.3)).fit(mlp, data.train)

    def apply_head(weights, z):
        w1, b1, w2, b2 = weights[0].split([64, 8, 64, 8])
        return z + F.linear(F.linear(z, w1.view(8, 8), b1).relu(), w2.view(8, 8), b2)

    g = sum(compute_loss_gradient(lambda x, w=w: apply_head(w, mlp(x)), x, y) for w in tasar._fit_result.sampled)
    series, gradient_series = x.movedim(2, -1).reshape(-1, 16), g.movedim(2, -1).reshape(-1, 16)
    a, (c, d) = tvar.fit(series, 1)[..., 0].float(), tvar.fit(series, 2).float().unbind(-1)
    first, second = gradient_series.clone(), gradient_series.clone()
    for t in range(15):  # a[:, t] is A at frame t + 1, and c[:, t] is C at frame t + 2
        next_c = a[:, 0] if t == 0 else c[:, t - 1]
        first[:, t] += a[:, t] * gradient_series[:, t + 1]
        second[:, t] += next_c * gradient_series[:, t + 1] + (
            (d[:, t] + c[:, t] * next_c) * gradient_series[:, t + 2] if t < 14 else 0
        )
    first, second = (values.view(7, 3, 20, 1, 16).movedim(-1, 2) for values in (first, second))
    assert_mostly_close(
        tasar(mlp, x, y, BUDGET),
        take_sign_step(x, x, 0.5 * normalize_n1(g) + 0.2 * normalize_n1(first) + 0.3 * normalize_n1(second)),
    )


@pytest.mark.parametrize("early_stop", ["sample", "batch"])
def test_tasar_stops_on_its_summed_first_stage_heads(
    early_stop: str, mlp: feint.Classifier, data: Dataset, clips: Clips
) -> None:
    x, y = clips[0][:1], mlp(clips[0][:1]).argmax(1)
    tasar = TASAR(steps=20, motion=(0, 0), early_stop=early_stop).fit(mlp, data.train)

    def count_passes(label_bias: float) -> float:
        weights = torch.zeros_like(tasar._fit_result.sampled)
        weights[1, 0, y - 8] = label_bias  # the output bias of the second head only
        tasar._fit_result = replace(tasar._fit_result, sampled=weights)
        return tasar.run(mlp, x, y, feint.Linf(0.5)).gradient_passes

    assert count_passes(-1e4) == 1
    assert 1 < count_passes(0) < 20
    assert count_passes(1e4) == 20


@pytest.mark.parametrize(("is_imported", "default", "other"), [(True, 0, 0.1), (False, 0.1, 0)])
def test_sigma_defaults_to_zero_only_for_imported_heads(
    is_imported: bool, default: float, other: float, mlp: feint.Classifier, data: Dataset, clips: Clips
) -> None:
    model = feint.Classifier(mlp.module, mlp.domain)
    if is_imported:
        weights = 0.2 * torch.randn(3, 1, 144, generator=torch.Generator().manual_seed(0))
        model.extras = {"sampled": weights, "mean": weights, "deviation": torch.full_like(weights, 0.01)}

    def run_attack(**options: float) -> Tensor:
        return TASAR(steps=2, motion=(0, 0), **options).fit(model, data.train)(model, *clips, feint.Linf(0.05))

    assert torch.equal(run_attack(), run_attack(sigma=default))
    assert not torch.equal(run_attack(), run_attack(sigma=other))
