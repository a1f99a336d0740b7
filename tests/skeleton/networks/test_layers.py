import pytest
import torch

import feint
from feint.models.inference import optimize_for_inference
from feint.skeleton import layout
from feint.skeleton.networks.config import NetworkConfig


@pytest.mark.usefixtures("on_cpu")
def test_spectrum_cached_in_inference_mode_supports_gradients():
    domain = feint.SkeletonDomain(layout=layout.NTU, frames=23, persons=1)
    inference_model = optimize_for_inference(
        feint.Classifier(NetworkConfig(network="stgcn", classes=3).build(domain), domain)
    )
    x = torch.randn(1, *domain.shape, requires_grad=True)
    with torch.inference_mode():
        inference_model(x)
    assert torch.autograd.grad(inference_model(x)[0, 0], x)[0].any()
