"""Properties of every universal method, and the interface of the base classes."""

import numpy as np
import pytest
import torch
from support.universal import BUDGET, make_quick_method

import feint
from feint import registry, universal
from feint.universal import FUAP, TTP, UAP

TARGETED_METHODS = ["cd-uap", "f-uap", "gap", "gm-uap", "gm-tuap", "cd-tap", "spgd", "sga", "feint"]


@pytest.fixture(params=["images", "skeletons"])
def problem(request, convnet, images, network, data):
    return (convnet, feint.Split.of(*images)) if request.param == "images" else (network, data.train)


@pytest.mark.parametrize("name", registry.UNIVERSAL)
def test_fit_respects_budget_and_pass_limit_in_both_domains(name, problem, tmp_path):
    (model, train), method = problem, make_quick_method(name)
    perturbation, x = method.fit(model, train, BUDGET), train[:5].x
    assert 0 < perturbation.metadata["gradient_passes"] <= method.passes
    assert perturbation.delta.shape == model.domain.shape
    assert 0 < perturbation.delta.abs().max() <= BUDGET.eps
    assert 0 < (perturbation(x).double() - x).abs().max() <= BUDGET.eps
    perturbation.save(tmp_path / "uap.safetensors")
    torch.testing.assert_close(feint.load_perturbation(tmp_path / "uap.safetensors")(x), perturbation(x))


@pytest.mark.parametrize("name", registry.UNIVERSAL)
def test_fit_respects_l2_budget(name, convnet, images):
    perturbation = make_quick_method(name).fit(convnet, feint.Split.of(*images), feint.L2(1.0))
    assert 0 < (perturbation(images[0]) - images[0]).flatten(1).norm(dim=1).max() <= 1


@pytest.mark.parametrize("name", TARGETED_METHODS)
def test_targeted_fit_raises_target_probability(name, convnet, images):
    options = {"rate": 0.01} if name.startswith(("g", "cd-tap")) else {}
    perturbation = make_quick_method(name, target=3, passes=300, **options).fit(
        convnet, feint.Split.of(*images), feint.Linf(0.15)
    )
    before, after = (convnet(x).log_softmax(1)[:, 3].mean() for x in (images[0], perturbation(images[0])))
    assert after > before + 0.01


class UnreadableStore:
    def read_rows(self, rows):
        raise AssertionError("a data-free method read real data")


@pytest.mark.parametrize("name", ["fff", "gd-uap", "pd-ua", "jigsaw-uap", "aaa"])
def test_data_free_fit_reads_only_selection_data(name, convnet, images):
    unreadable_split = feint.Split(UnreadableStore(), np.arange(9), np.zeros(9, int))
    assert len(make_quick_method(name).fit(convnet, unreadable_split, BUDGET).fitted_to) == 0
    assert (
        len(
            make_quick_method(name)
            .fit(convnet, unreadable_split, BUDGET, selection=feint.Split.of(images[0]))
            .fitted_to
        )
        > 0
    )


def test_paper_preset_sets_published_options() -> None:
    uap, ttp = UAP(preset="paper"), TTP(target=1, preset="paper")
    assert (uap.candidates, uap.deepfool_steps, uap.overshoot, uap.min_step_size, uap.enough) == (10, 10, 0.02, 0, 0.8)
    assert (ttp.batch_size, ttp.rate, ttp.width, ttp.head_start) == (20, 2e-4, 1, 1)
    assert min(uap.passes, ttp.passes) > 1_000_000
    assert uap.precision == UAP().precision == "float32"


def test_preset_is_overridden_by_explicit_options() -> None:
    method = UAP(preset="paper", passes=90)
    assert (method.passes, method.model_dump()["min_step_size"]) == (90, 0)
    assert method.replace(preset="default") == UAP(passes=90)
    with pytest.raises(feint.FeintError, match=r"preset.*paper.*got papers"):
        UAP(preset="papers")


@pytest.mark.parametrize(
    ("method", "target", "source"),
    [
        (UAP(), (), ()),
        (FUAP(), (), ()),
        (FUAP(target="1-2"), (1, 2), ()),
        (universal.DTUAP(classes=0, target=3), (3,), (0,)),
    ],
)
def test_class_getters_return_options_or_empty_tuples(method, target, source):
    assert (method.get_target_classes(), method.get_source_classes()) == (target, source)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (FUAP(target=4), r"'target' .* 0 to 3, got \(4,\)"),
        (universal.CDUAP(classes="0-3"), "'classes' to be some, not all"),
        (universal.DTUAP(classes="0-1", target=1), r"disjoint, but both contain \[1\]"),
    ],
)
def test_fit_rejects_invalid_class_groups(method, message, convnet, images):
    with pytest.raises(feint.FeintError, match=message):
        method.fit(convnet, feint.Split.of(*images), BUDGET)


@pytest.mark.parametrize(("convert", "actual"), [(torch.clone, r"shape \(4,\)"), (lambda _: 0.5, "float")])
def test_step_rejects_non_scalar_loss(convert, actual, convnet, images):
    class Unreduced(universal.ByAdam):
        def loss(self, fit, batch):
            return convert(universal.logit_margin(fit.logits(fit.perturbed(batch.x)), batch.labels))

    with pytest.raises(feint.FeintError, match=f"Unreduced.loss to return a scalar tensor, got {actual}"):
        Unreduced(passes=8, batch_size=4).fit(convnet, feint.Split.of(*images), BUDGET)
