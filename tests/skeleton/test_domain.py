"""Auxiliary channels and padding under every attack, universal method and transform."""

import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from support.universal import make_quick_method
from torch import nn

import feint
from feint import registry
from feint.attacks.base import Attack, AttackResult
from feint.evaluation.attack_file import AttackFile
from feint.evaluation.results import Results
from feint.evaluation.scoring import Victim, score_attack_file
from feint.loading.alignment import AlignedModel
from feint.loading.classes import ClassMap
from feint.loading.methods import make_attack
from feint.models.victim import make_victim
from feint.report.summary import print_results
from feint.report.tables import make_transfer_tables
from feint.runtime.rng import PerSampleRNG
from feint.storage.artifact import Artifact

LAYOUT = feint.Layout(parents=(-1, 0, 1, 1, 3))
LENGTHS = (12, 9, 11, 3, 12, 10)
CHANNELS = {
    "2-D": {"coordinate_count": 2, "image_unit": "pixel", "image_size": (64, 48)},
    "2-D with confidence": {"coordinate_count": 2, "auxiliary_count": 1, "image_unit": "pixel"},
    "3-D with visibility": {"auxiliary_count": 1},
}
TRANSFORMS = ("augment_inputs", "diversify_inputs", "rotate_right_angle")


class FrameSum(nn.Module):
    """A classifier that reads every channel, and whose logits do not depend on padding."""

    def __init__(self, channel_count):
        super().__init__()
        self.embed, self.activation = nn.Linear(5 * channel_count, 8, bias=False), nn.ReLU()
        self.classify = nn.Linear(8, 4)

    def forward(self, x):
        return self.classify(self.activation(self.embed(x.permute(0, 2, 4, 1, 3).flatten(3))).sum((1, 2)) / 20)


def make_problem(channels="2-D with confidence", frames=14, preparation="none"):
    """Return a model and labeled clips with padding, absent persons, missing joints and an empty frame."""
    domain = feint.SkeletonDomain(
        layout=LAYOUT, frames=frames, persons=2, preparation=preparation, **CHANNELS[channels]
    )
    with torch.random.fork_rng(()):
        torch.manual_seed(0)
        module, x = FrameSum(domain.channel_count), 1 + torch.rand(len(LENGTHS), domain.channel_count, 12, 5, 2)
        x[:, : domain.coordinate_count] *= torch.rand(len(LENGTHS), 1, 12, 5, 2) > 0.1
    for clip, length in zip(x, LENGTHS, strict=True):
        clip[:, length:] = 0
    x[::2, ..., 1] = x[0, :, 4] = 0
    return feint.Classifier(module, domain), F.pad(x, (0, 0, 0, 0, 0, frames - 12)), torch.arange(len(x)) % 4


def assert_only_present_coordinates_changed(domain, x, output):
    is_free = torch.zeros_like(x, dtype=torch.bool)
    is_free[:, : domain.coordinate_count] = x[:, : domain.coordinate_count].any(1, keepdim=True)
    assert torch.equal(output[~is_free].view(torch.int32), x[~is_free].view(torch.int32))
    assert output.isfinite().all()
    assert not torch.equal(output, x)


def run_attack(name, problem, budget, **options):
    model, x, y = problem
    fields = registry.ATTACKS.resolve_reference(name).model_fields
    defaults = {"steps": 2, "early_stop": "never", "scales": 2, "draws": 1, "heads": 1, "epochs": 1, "probability": 1}
    attack = make_attack(name, {key: value for key, value in defaults.items() if key in fields} | options)
    return attack.fit(model, feint.Split.of(x, y))(model, x, y, budget)


@pytest.fixture(autouse=True)
def short_posterior(monkeypatch):
    monkeypatch.setattr("feint.bayesian.posterior.MIN_STEP_COUNT", 2)


@pytest.mark.parametrize("name", registry.ATTACKS)
@pytest.mark.parametrize("preparation", ["none", "clip"])
@pytest.mark.parametrize("channels", CHANNELS)
def test_attack_preserves_auxiliary_channels_and_padding(channels, preparation, name):
    model, x, _ = problem = make_problem(channels, preparation=preparation)
    auxiliary_inputs = []
    model.module.register_forward_pre_hook(lambda _, inputs: auxiliary_inputs.append(inputs[0].detach()))
    assert_only_present_coordinates_changed(model.domain, x, run_attack(name, problem, feint.L2(0.5)))
    if name in ("mig", "dim", "feint"):  # these evaluate the model at other points than the perturbed input
        start = model.domain.coordinate_count
        assert torch.isin(auxiliary_inputs[-1][:, start:], x[:, start:]).all()


@pytest.mark.parametrize("name", registry.UNIVERSAL)
@pytest.mark.parametrize(
    "channels", [pytest.param(name, marks=() if "confidence" in name else pytest.mark.slow) for name in CHANNELS]
)
def test_universal_method_spends_no_budget_on_auxiliary_channels_or_padding(channels, name):
    model, x, y = make_problem(channels)
    method = make_quick_method(name, passes=24)
    perturbation = method.fit(model, feint.Split.of(x, y), feint.L2(5))
    assert_only_present_coordinates_changed(model.domain, x, perturbation(x))
    restored = type(perturbation).from_artifact(perturbation.to_artifact(), model.domain, name)
    assert torch.equal(restored(x), perturbation(x))
    assert not perturbation.delta[model.domain.coordinate_count :].any()
    assert method.is_data_free or not perturbation.delta[:, 12:].any()


@pytest.mark.parametrize("budget", [feint.L2(0.5), feint.Linf(0.05)], ids=str)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mifgsm", {"rule": "n1"}),
        ("mifgsm", {"rule": "raw", "step_size": 0.01}),
        ("feint", {"neighbours": 0, "rule": "n1"}),
        ("tasar", {"rule": "n1"}),
        ("smart", {}),
        ("ciasa", {"realism": 0}),
    ],
)
def test_attack_result_does_not_depend_on_padding(name, options, budget):
    short, long = (run_attack(name, make_problem(frames=frames), budget, **options) for frames in (12, 31))
    torch.testing.assert_close(long[:, :, :12], short, atol=2e-5, rtol=0)


def test_n1_rule_divides_an_l2_budget_among_present_coordinates():
    _, x, _ = problem = make_problem()
    delta = run_attack("ifgsm", problem, feint.L2(1), rule="n1", steps=1, step_size=0.1) - x
    counts = (x[:, :2] != 0).flatten(1).sum(1)
    torch.testing.assert_close(delta.abs().flatten(1).sum(1) / counts, 0.1 / counts.sqrt(), atol=0, rtol=1e-3)


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("channels", CHANNELS)
def test_transform_changes_only_present_coordinates_whatever_the_padding(channels, name):
    outputs = []
    for frames in (12, 31):
        model, x, _ = make_problem(channels, frames)
        outputs.append(getattr(model.domain, name)(x, PerSampleRNG(0, range(len(x)))))
        assert_only_present_coordinates_changed(model.domain, x, outputs[-1])
    torch.testing.assert_close(outputs[1][:, :, :12], outputs[0])


def test_augmentation_keeps_a_raw_body_in_its_position():
    model, x, _ = make_problem()
    x[:, :2] += 500 * (x[:, :2] != 0)
    assert (model.domain.augment_inputs(x, PerSampleRNG(0, range(len(x)))) - x).abs().max() < 2


@pytest.mark.parametrize(
    ("fields", "expected"), [({}, 5), ({"image_unit": "fraction", "image_size": (2, 2)}, 10)], ids=["pixel", "fraction"]
)
def test_distortion_of_a_translation_is_its_length_in_pixels(fields, expected):
    model, x, _ = make_problem()
    domain = model.domain.replace(**fields)
    moved = domain.apply_perturbation(x, torch.tensor([3.0, 4.0, 9.0]).view(3, 1, 1, 1))
    actual = {name: values.tolist() for name, values in domain.measure_distortion(x, moved).items()}
    values = {"displacement_px": expected, "bone_change_px": 0, "acceleration_px": 0}
    assert actual == {name: pytest.approx([value] * len(x), abs=1e-4) for name, value in values.items()}


def test_absent_person_is_perturbed_only_in_recorded_frames():
    model, x, _ = make_problem()
    mask = model.domain.get_perturbation_mask(x, include_absent=True, include_pinned=True)
    assert mask[0, :2, :, :, 1].all(dim=(0, 2)).tolist() == [frame != 4 and frame < 12 for frame in range(14)]
    assert not mask[:, 2].any()


@pytest.mark.parametrize(("index", "message"), [((0, 2, 0), "auxiliary channel"), ((1, 0, 13), "padding")])
def test_evaluate_and_attack_reject_changes_to_fixed_elements(index, message):
    model, x, y = make_problem()
    changed = x.clone()
    changed[index] += 0.01

    class Constant(Attack):
        def perturb_inputs(self, models, x, criterion, budget):
            return AttackResult(changed, 0)

    with pytest.raises(feint.FeintError, match=message):
        feint.evaluate(model, x, changed, y, feint.Linf(0.1))
    with pytest.raises(feint.FeintError, match=message):
        Constant()(model, x, y, feint.Linf(0.1))


def test_pixel_clips_are_drawn_upright_without_padding_or_missing_joints():
    domain = make_problem()[0].domain
    clip = torch.zeros(domain.shape)
    for frame in range(3):  # a T, whose bar is at the top of the image; joint 4 is missing
        clip[:2, frame, :4, 0] = torch.tensor([[300.0, 300, 200, 400], [400, 200, 200, 200]]) + 5 * frame
    animation = Image.open(io.BytesIO(domain.draw_example(clip, clip)))
    row_widths = (np.asarray(animation.convert("L"))[24:, :280] < 200).sum(1)
    assert animation.n_frames == 3
    assert row_widths.argmax() < 20
    assert row_widths.max() > 200


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"coordinate_count": 3, "auxiliary_count": 0}, "2 coordinates and 1 auxiliary"),
        ({"image_unit": "fraction"}, "image_unit 'pixel'"),
        ({"image_size": (32, 24)}, "image_size=64x48"),
    ],
)
def test_domain_mismatch_names_channels_and_units(fields, message):
    domain = make_problem()[0].domain.replace(image_size=(64, 48))
    assert message in domain.describe_mismatch(domain.replace(**fields))


def test_domain_dump_omits_channel_fields_at_their_defaults():
    assert "coordinate_count" not in feint.SkeletonDomain(layout=LAYOUT, coordinate_count=3).model_dump()
    domain = make_problem("2-D")[0].domain
    assert feint.SkeletonDomain(**domain.model_dump(mode="json")) == domain


def test_attack_file_is_reported_in_pixels_and_rejected_if_it_changes_confidence(tmp_path, capsys):
    model, x, y = make_problem()
    victims = [Victim(AlignedModel("victim", model, ClassMap("victim", ())), make_victim(model))]
    metadata = {"method": "shift", "norm": "linf", "eps": 2, "domain": model.domain.model_dump(mode="json")}

    def score_examples(adversarial):
        Artifact("attack", {"clean": x, "adversarial": adversarial, "labels": y}, metadata).save(
            tmp_path / "a.safetensors"
        )
        return score_attack_file(AttackFile.load(tmp_path / "a.safetensors"), victims)

    records = score_examples(model.domain.apply_perturbation(x, torch.ones_like(x)))
    print_results(Results({"notes": [], "models": {}}, records))
    output = capsys.readouterr().out
    assert "linf 2 px" in output
    assert "displacement px 1.4142" in output
    assert make_transfer_tables(records)[0].title.endswith("linf 2 px")
    with pytest.raises(feint.FeintError, match=r"a\.safetensors changes an auxiliary channel"):
        score_examples(x + (x != 0))
