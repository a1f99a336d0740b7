import pytest
import torch

from feint.models.inference import optimize_for_inference
from feint.models.network import hash_state_dict
from feint.runtime.rng import PerSampleRNG
from feint.skeleton.networks.config import NetworkConfig
from feint.storage import checkpoint
from feint.training.presets import TrainingConfig
from feint.training.supervised import SupervisedTrainer, train_network

TINY_STGCN = NetworkConfig(network="stgcn", classes=8, width=0.125)


def test_training_converges_and_records_validation_accuracy(network, data):
    assert (network(data.test.x).argmax(1) == data.test.y).float().mean() > 0.6
    accuracy = (optimize_for_inference(network).predict(data.validation.x) == data.validation.y).float().mean()
    assert network.metadata["validation_accuracy"] == pytest.approx(accuracy.item())


def test_interrupted_training_resumes_to_same_weights(data, tmp_path, monkeypatch):
    training, step, steps = TrainingConfig(epochs=3), SupervisedTrainer.step, []
    uninterrupted = train_network(TINY_STGCN, data, training)

    def step_or_interrupt(self, x, y, rng, epoch):
        steps.append(epoch)
        if len(steps) == 13:
            raise KeyboardInterrupt
        return step(self, x, y, rng, epoch)

    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", True)
    monkeypatch.setattr(SupervisedTrainer, "step", step_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train_network(TINY_STGCN, data, training, checkpoint_path=tmp_path / "partial")
    resumed = train_network(TINY_STGCN, data, training, checkpoint_path=tmp_path / "partial")
    assert steps[13] == 2
    assert hash_state_dict(resumed) == hash_state_dict(uninterrupted)


@pytest.mark.usefixtures("on_cpu")
def test_step_updates_frozen_parameters_only_after_their_fraction(data, clips):
    trainer = SupervisedTrainer(TINY_STGCN.replace(network="dgnn"), data, TrainingConfig(epochs=120))
    incidence = trainer.network.get_parameter("backbones.0.blocks.0.incidence")
    initial = incidence.detach().clone()
    for epoch, is_frozen in ((9.9, True), (10, False)):
        trainer.step(*clips, PerSampleRNG(0, range(7)), epoch)
        assert torch.equal(incidence, initial) == is_frozen
