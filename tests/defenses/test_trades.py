import math

import pytest
import torch

from feint.defenses import TRADES
from feint.defenses.trades import kl_divergence
from feint.runtime.rng import PerSampleRNG
from feint.skeleton.networks.config import NetworkConfig
from feint.training.presets import TrainingConfig
from feint.training.supervised import SupervisedTrainer

TINY_STGCN = NetworkConfig(network="stgcn", classes=8, width=0.125)


@pytest.mark.usefixtures("on_cpu")
def test_trades_penalty_exceeds_that_of_random_noise(network, data, clips):
    p, q = torch.tensor([[[0.5, 0.5]]]), torch.tensor([[[0.9, 0.1]]])
    assert kl_divergence(p.log(), q.log()).item() == pytest.approx(0.5 * math.log(5 / 9) + 0.5 * math.log(5))
    trainer, x = SupervisedTrainer(TINY_STGCN, data, TrainingConfig(precision="float32")), clips[0]
    trainer.network.load_state_dict(network.module.state_dict())
    trainer.network.eval()
    logits = trainer.compute_logits(x)
    random_penalty = 6 * kl_divergence(logits, trainer.compute_logits(x + 0.02 * torch.randn_like(x).sign())).mean()
    assert TRADES(eps=0.02, steps=5).compute_penalty(trainer, x, logits, PerSampleRNG(0, range(7))) > 3 * random_penalty
