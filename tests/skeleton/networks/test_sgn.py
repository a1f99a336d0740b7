import pytest
import torch
from support.regression import build_seeded_network

import feint
from feint.models.inference import optimize_for_inference
from feint.skeleton.layout import NTU
from feint.skeleton.networks.config import NetworkConfig
from feint.skeleton.networks.sgn import SparseMaximum


def test_sparse_maximum_matches_dense_values_and_gradients():
    inputs, weight, bias = torch.randn(2, 3, 4, 5, 6, requires_grad=True), torch.randn(12, 7), torch.randn(7) - 4
    actual = SparseMaximum.apply(*inputs, weight, bias)
    expected = (torch.cat(inputs.unbind(), -1) @ weight + bias).relu().amax(2, keepdim=True)
    torch.testing.assert_close(actual, expected)
    for gradient in (torch.randn_like(expected), torch.zeros_like(expected)):
        torch.testing.assert_close(*(torch.autograd.grad(y, inputs, gradient, True) for y in (actual, expected)))


@pytest.mark.usefixtures("on_cpu")
def test_sgn_runs_in_bfloat16_fused_and_in_training(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    domain = feint.SkeletonDomain(layout=NTU, frames=4, persons=2)
    config = NetworkConfig(network="sgn", classes=3, width=0.125)
    network, x = build_seeded_network(config, domain), torch.rand(2, *domain.shape, requires_grad=True)
    fused = optimize_for_inference(feint.Classifier(network, domain, metadata={"source": config.model_dump()}))
    assert fused.dtype == torch.bfloat16
    assert (fused(x) - network(x)).norm() < 0.1 * network(x).norm()
    with torch.autocast("cpu", torch.bfloat16):
        logits = fused(x) + network.train()(x)
    assert torch.autograd.grad(logits.sum(), x)[0].isfinite().all()
