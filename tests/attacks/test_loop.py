"""Sharding, batching and early stopping."""

import pytest
import torch
from support import wrap_model
from support.attacks import Clips

import feint
from feint.attacks import IFGSM, Noise
from feint.models.inference import optimize_for_inference


@pytest.mark.parametrize(("batch_size", "expected"), [(1, 32), (8, 32), (12, 36), (31, 62), (32, 32), (50, 50)])
def test_shard_size_is_a_multiple_of_the_early_stop_batch_size(batch_size: int, expected: int) -> None:
    assert IFGSM(early_stop="batch", early_stop_batch_size=batch_size).get_shard_size() == expected
    assert IFGSM(early_stop="sample", early_stop_batch_size=batch_size).get_shard_size() == 32
    assert Noise().get_shard_size() == 32


@pytest.mark.parametrize("chunk_size", [2, 256])
def test_early_stop_batches_do_not_depend_on_the_chunk_size(
    chunk_size: int, mlp: feint.Classifier, clips: Clips
) -> None:
    x, budget = clips[0].clone(), feint.Linf(0.3)
    x[::2, :, -1] = 0  # padding, which would reorder samples that were sorted by mask size
    y, expected, step_counts = mlp(x).argmax(1), [], []
    for batch, labels in zip(x.split(3), y.split(3), strict=True):
        for step_count in range(50):
            adversarial = IFGSM(steps=step_count, step_size=0.02)(mlp, batch, labels, budget)
            if (mlp(adversarial).argmax(1) != labels).all():
                break
        expected.append(adversarial)
        step_counts.append(step_count)
    assert len(set(step_counts)) > 1
    model = optimize_for_inference(mlp, x)
    model.chunk_size = chunk_size
    attack = IFGSM(steps=49, step_size=0.02, early_stop="batch", early_stop_batch_size=3)
    torch.testing.assert_close(attack(model, x, y, budget), torch.cat(expected))


def test_early_stop_ignores_nan_logits(mlp: feint.Classifier, clips: Clips) -> None:
    x, y = clips[0], torch.ones_like(clips[1])
    model = wrap_model(mlp, before=lambda z: z.where(z.abs().amax() < 50, torch.nan))
    assert IFGSM(steps=3, early_stop="batch").run(model, x + 100, y, feint.Linf(0.1)).gradient_passes == 3
