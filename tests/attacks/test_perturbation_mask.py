"""The elements that attacks may change, and the options `perturb_absent` and `perturb_pinned`."""

import numpy as np
import pytest
import torch
from support import ROOT, train_mlp
from support.attacks import every_attack, make_quick_attack
from torch import Tensor

import feint
from feint.attacks import IFGSM, TASAR, Noise
from feint.core.dataset import Dataset
from feint.models.inference import optimize_for_inference
from feint.skeleton.layout import NTU
from feint.skeleton.networks.config import NetworkConfig
from feint.skeleton.pipeline import Preparation
from feint.skeleton.preparation import prepare_clip
from feint.study.grid import expand_rows
from feint.study.spec import read_study

PINNED_JOINT, MISSING_JOINT = 2, 7


def add_zeros(x: Tensor) -> Tensor:
    """Add an absent person, padding from frame 12, a pinned joint, and a joint that is missing in two frames."""
    x = torch.cat([x, torch.zeros_like(x)], dim=-1)
    x[:, :, 12:] = x[:, :, :, PINNED_JOINT] = x[:, :, 3:5, MISSING_JOINT] = 0
    return x


@pytest.fixture(scope="module")
def pinned_problem(data: Dataset) -> tuple[feint.Classifier, feint.Split]:
    train = feint.Split.of(add_zeros(data.train.x), data.train.y)
    return feint.Classifier(train_mlp(train, 0), data.domain.replace(persons=2)), train


@every_attack
def test_attack_leaves_padding_absent_persons_and_pinned_joints_zero(name, data):
    def add_masked_elements(x):
        x = torch.cat([x, torch.zeros_like(x)], dim=-1)
        x[:, :, 12:] = x[:, :, :, 2] = 0
        return x

    train, x = feint.Split.of(add_masked_elements(data.train.x), data.train.y), add_masked_elements(data.test[:3].x)
    model = feint.Classifier(train_mlp(train, 0), data.domain.replace(persons=2))
    adversarial = make_quick_attack(name, model, train)(model, x, model(x).argmax(1), feint.Linf(0.05))
    assert not adversarial[(x == 0).all(1, keepdim=True).expand_as(x)].any()
    assert not torch.equal(adversarial, x)


def test_perturb_absent_changes_the_absent_person_but_not_padding(data):
    domain = data.domain.replace(persons=2)
    model = feint.Classifier(NetworkConfig(network="stgcn", classes=8, width=0.125).build(domain).eval(), domain)
    x = torch.cat([data.test[:2].x, torch.zeros(2, 3, 16, 20, 1)], dim=-1)
    x[:, :, 12:] = 0
    adversarial = IFGSM(steps=1, perturb_absent=True)(model, x, data.test[:2].y, feint.Linf(0.01))
    assert adversarial[..., 1].count_nonzero() > 0.9 * adversarial[..., 1].numel()
    assert not adversarial[:, :, 12:, :, 0].any()


@every_attack
def test_perturb_pinned_changes_only_the_pinned_zeros(name: str, pinned_problem: tuple, data: Dataset) -> None:
    (model, train), x = pinned_problem, add_zeros(data.test[:3].x)
    attack = (
        Noise(perturb_pinned=True) if name == "noise" else make_quick_attack(name, model, train, perturb_pinned=True)
    )
    adversarial = attack(model, x, model(x).argmax(1), feint.Linf(0.05))
    assert (adversarial[:, :, :12, PINNED_JOINT, 0] != 0).float().mean() > 0.5
    adversarial[:, :, :12, PINNED_JOINT, 0] = 0
    assert not adversarial[(x == 0).all(1, keepdim=True).expand_as(x)].any()


@pytest.mark.parametrize(("preparation", "pinned_frame_count"), [("clip", 1), ("frame", 6), ("paper", 6)])
def test_pinned_mask_includes_the_joints_that_centering_zeroed(
    preparation: Preparation, pinned_frame_count: int
) -> None:
    raw_clip = np.random.default_rng(0).normal(size=(6, 2, 25, 3))
    x = torch.tensor(prepare_clip(raw_clip, NTU, 6, preparation)).float().permute(3, 0, 2, 1)[None]
    domain = feint.SkeletonDomain(layout=NTU, frames=6, persons=2, preparation=preparation)
    assert (~domain.get_perturbation_mask(x)).sum() == 3 * pinned_frame_count
    assert domain.get_perturbation_mask(x, include_pinned=True).all()
    x[:, 2] = 0  # a 2-D clip stays 2-D
    assert not domain.get_perturbation_mask(x, include_absent=True, include_pinned=True)[:, 2].any()


@pytest.mark.parametrize("absent", [False, True])
@pytest.mark.usefixtures("on_cpu")
def test_skipping_absent_persons_is_exact_with_pinned_joints(absent: bool, data: Dataset) -> None:
    domain, x = data.domain.replace(persons=2), add_zeros(data.test[:2].x)
    model = feint.Classifier(NetworkConfig(network="stgcn", classes=8, width=0.125).build(domain).eval(), domain)
    mask = domain.get_perturbation_mask(x, include_absent=absent, include_pinned=True)
    forward, perturbed = optimize_for_inference(model, precision="float32").bind_mask(mask), x + mask
    assert mask[..., 1].any() == absent
    torch.testing.assert_close(forward(perturbed).sum(1), model(perturbed), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["table1", "table2", "table3", "table4", "table5", "figure3"])
def test_paper_studies_use_the_mask_and_batch_sizes_of_the_release(name: str) -> None:
    rows = expand_rows(read_study(ROOT / f"studies/tasar/{name}.toml", {}))
    attacks = [row.method for row in rows if not isinstance(row.method, Noise)]
    assert attacks
    for attack in attacks:
        assert attack.perturb_pinned
        assert attack.early_stop_batch_size == (8 if isinstance(attack, TASAR) else 16)
