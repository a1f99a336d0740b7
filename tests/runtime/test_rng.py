"""Per-sample random number generators."""

import pytest
import torch
from support.devices import mock_gpus

from feint.runtime.rng import PerSampleRNG, derive_seed, fork_seeded_rng


def test_per_sample_rng_does_not_depend_on_the_other_samples():
    assert torch.equal(PerSampleRNG(0, [1, 2, 3]).sample_normal(5)[2:], PerSampleRNG(0, [3]).sample_normal(5))


def test_fold_in_depends_on_its_labels_and_not_on_earlier_sampling():
    rng = PerSampleRNG(0, [1, 2])
    expected = rng.fold_in("a").sample_normal(5)
    rng.sample_normal(5)
    assert torch.equal(rng.fold_in("a").sample_normal(5), expected)
    assert not torch.equal(rng.fold_in("b").sample_normal(5), expected)


@pytest.mark.parametrize("is_initialized", [False, True])
def test_fork_seeded_rng_covers_every_gpu_once_cuda_is_initialized(
    is_initialized: bool, monkeypatch: pytest.MonkeyPatch
) -> None:
    states = [10, 11, 12]
    mock_gpus(monkeypatch, len(states))
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: is_initialized)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda index: states[index] if is_initialized else pytest.fail())
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, index: states.__setitem__(index, state))
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda seed: states.__setitem__(slice(None), [seed] * 3))
    with fork_seeded_rng(1, "label"):
        assert states == ([derive_seed(1, "label")] * 3 if is_initialized else [10, 11, 12])
    assert states == [10, 11, 12]
