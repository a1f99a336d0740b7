import math

import pytest
import torch

from feint.runtime.rng import PerSampleRNG
from feint.skeleton.networks.config import NetworkConfig
from feint.skeleton.networks.frhead import compute_contrastive_loss
from feint.training.presets import TrainingConfig
from feint.training.supervised import SupervisedTrainer


def test_contrastive_loss_matches_closed_form():
    # Clip 0 is correct. Clip 1 has label 1 and prediction 0: a false negative of class 1, a false positive of class 0.
    features, probabilities = torch.tensor([[1.0, 0.0], [0.0, 1.0]]), torch.tensor([[0.8, 0.2], [0.6, 0.4]])
    loss, prototypes = compute_contrastive_loss(features, torch.eye(2), probabilities, torch.tensor([0, 1]))

    def compute_cross_entropy(margin):
        return math.log(1 + math.exp(-margin / 0.125))

    assert loss.item() == pytest.approx(
        compute_cross_entropy(1) + (compute_cross_entropy(1 - 0.125 * 0.2) + compute_cross_entropy(1)) / 2, rel=1e-3
    )
    torch.testing.assert_close(prototypes, torch.eye(2))


@pytest.mark.usefixtures("on_cpu")
def test_frhead_adds_refinement_loss_to_cross_entropy(data, clips):
    trainer = SupervisedTrainer(
        NetworkConfig(network="frhead", classes=8, width=0.125), data, TrainingConfig(precision="float32")
    )
    plain = torch.nn.functional.cross_entropy(trainer.compute_logits(clips[0]).sum(1), clips[1])
    assert trainer.compute_loss(*clips, PerSampleRNG(0, range(7))) > plain + 0.1
