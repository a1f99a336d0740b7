"""Feint's own universal method, and the domain hooks that it uses."""

import math

import pytest
import torch
from support.spectra import BUDGET, CLIPS, LABELS, make_linear_model, measure_band_energy_fraction
from torch import nn

import feint
from feint.attacks import MIFGSM
from feint.core.domain import Domain
from feint.models.inference import optimize_for_inference
from feint.runtime.rng import fork_seeded_rng
from feint.universal import Batch


def test_clip_perturbation_is_band_limited_and_correlated_across_joints():
    model = make_linear_model()
    plain = MIFGSM(steps=4)(model, CLIPS, LABELS, BUDGET) - CLIPS
    delta = feint.universal.Feint(passes=8, shift=False).fit(model, feint.Split.of(CLIPS), BUDGET).delta[None]
    assert measure_band_energy_fraction(5, delta) > 2 * measure_band_energy_fraction(5, plain)
    assert (delta.mean(3).std() / delta.std()) > 2 * (plain.mean(3).std() / plain.std())


def test_tile_perturbation_averages_tiles():
    x = torch.arange(16.0).view(1, 1, 4, 4)
    assert feint.ImageDomain(size=4).tile_perturbation(x, 2).equal(torch.tensor([[5.0, 6], [9, 10]]).repeat(1, 1, 2, 2))


def test_image_perturbation_repeats_one_tile(convnet, images):
    delta = feint.universal.Feint(passes=40, tiles=2).fit(convnet, feint.Split.of(*images), BUDGET).delta
    torch.testing.assert_close(delta, delta[:, :8, :8].repeat(1, 2, 2))


def test_image_loss_combines_cosines_and_feature_norm():
    layers = [nn.Conv2d(3, 3, 1, bias=False) for _ in range(4)]
    for layer, gains in zip(layers, [(1, 1, 1), (1, 1, 1), (1, 2, 0), (2, 1, 0)], strict=True):
        layer.weight.data = torch.tensor(gains).diag().float().view(3, 3, 1, 1)
    module = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    method = feint.universal.Feint(dropout=0, strength=0.5)
    fit = method.make_state(
        optimize_for_inference(feint.Classifier(module, feint.ImageDomain(size=4))), None, feint.Linf(0.5)
    )
    fit.delta.data[:, 0] = 0.4
    gray_batch = Batch(torch.full((1, 3, 4, 4), 0.2), torch.tensor([0])).to(fit.model.device)
    # The middle layer changes from (0.2, 0.4, 0) to (0.4, 0.4, 0), and the last from (0.4, 0.4, 0) to (0.8, 0.4, 0).
    cosine = 3 / math.sqrt(10)
    assert method.loss(fit, gray_batch).item() == pytest.approx(3 * cosine - 0.3 * math.log(math.sqrt(0.8)), rel=1e-3)


def test_jitter_inputs_flips_and_shifts_by_up_to_a_fourteenth():
    dots = torch.zeros(300, 1, 28, 28)
    dots[:, :, 10, 5] = 1
    with fork_seeded_rng(0):
        _, _, rows, columns = feint.ImageDomain(size=28).jitter_inputs(dots).nonzero().T.tolist()
    assert set(rows) == set(range(8, 13))
    assert set(columns) == {*range(3, 8), *range(20, 25)}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_fit_uses_only_logits_of_scripted_model(convnet, images):
    scripted = feint.Classifier(torch.jit.script(convnet.module), convnet.domain)
    train, options = feint.Split.of(*images), {"passes": 16, "dropout": 0}
    actual = feint.universal.Feint(**options).fit(scripted, train, BUDGET).delta
    expected = feint.universal.Feint(**options, middle=0, energy=0).fit(convnet, train, BUDGET).delta
    assert torch.cosine_similarity(actual.flatten(), expected.flatten(), dim=0) > 0.95


class VectorDomain(Domain):
    """A plug-in domain that implements only the abstract methods."""

    @property
    def shape(self):
        return (6,)

    def get_input_statistics(self):
        return torch.zeros(1, 6), torch.ones(1, 6)

    def measure_distortion(self, clean, adversarial):
        return {}

    def draw_example(self, clean, adversarial):
        return b""

    def draw_perturbation(self, delta):
        return b""


def test_fit_supports_minimal_plugin_domain():
    with fork_seeded_rng(0):
        model, x = feint.Classifier(nn.Linear(6, 3), VectorDomain()), torch.randn(8, 6)
    perturbation = feint.universal.Feint(passes=40).fit(model, feint.Split.of(x), BUDGET)
    assert 0.1 * BUDGET.eps < (perturbation(x) - x).abs().max() <= BUDGET.eps  # the initial noise is below 0.1 * eps


def test_missing_domain_transform_is_named_in_error():
    with pytest.raises(feint.FeintError, match=r"requires VectorDomain\.augment_inputs"):
        VectorDomain().augment_inputs(torch.zeros(1, 6), None)
