import pytest
import torch

from feint.bayesian.sgahmc import SGAHMC


def test_sgahmc_samples_gaussian_posterior():
    torch.manual_seed(0)
    weights, deviations = torch.nn.Parameter(torch.full((2, 2000), 0.4)), torch.tensor([[0.05], [0.3]])
    sampler = SGAHMC(weights, 0.01, damping=0.1, burn_in=100)
    for _ in range(2500):
        weights.grad = (weights.detach() - 0.5) / deviations**2
        sampler.step()
    assert weights.mean(1).tolist() == pytest.approx([0.5, 0.5], abs=0.03)
    assert weights.std(1).tolist() == pytest.approx([0.05, 0.3], rel=0.08)
