import pytest
import torch

import feint
from feint.defenses import BEAT
from feint.defenses.beat import EnergyHeadSampler
from feint.models.inference import optimize_for_inference
from feint.runtime.rng import PerSampleRNG


@pytest.mark.usefixtures("on_cpu")
def test_beat_loss_matches_closed_form_and_langevin_dynamics_ascend(network, clips):
    (x, y), trainer = (
        clips,
        EnergyHeadSampler(BEAT(heads=1), optimize_for_inference(network, precision="float32"), sample_count=10),
    )
    logits = torch.randn(3, 7, 1, 8)
    entropy = [torch.nn.functional.cross_entropy(part[:, 0], y) for part in logits]
    expected = entropy[0] + 0.3 * (logits[1].mean() - logits[0].mean()) + 0.1 * entropy[2]
    assert trainer.compute_losses(torch.zeros_like(trainer.weights), logits, y).item() == pytest.approx(expected.item())

    def compute_negative_energy(x):
        return (
            trainer.head_config.apply_heads(trainer.weights, network.module.forward_streams(x))
            .sum((0, 1))
            .logsumexp(1)
            .mean()
        )

    moved = trainer.run_langevin_dynamics(
        x, lambda logits, *_: logits.logsumexp(1), torch.ones_like(x), PerSampleRNG(0, range(7))
    )
    assert compute_negative_energy(moved) > compute_negative_energy(x) + 0.1


@pytest.mark.parametrize("term", ["energy", "neighbours"])
def test_beat_uses_each_loss_term_and_preserves_backbone(term, network, data, tmp_path):
    full, reduced = (BEAT(epochs=2, steps=1, **options).fit(network, data) for options in ({}, {term: 0}))
    assert not torch.allclose(full.module.weights, reduced.module.weights, atol=1e-6)
    assert full.weight_hashes > network.weight_hashes
    feint.save_model(full, tmp_path / "beat.safetensors")
    torch.testing.assert_close(feint.load_model(tmp_path / "beat.safetensors")(data.test.x), full(data.test.x))
