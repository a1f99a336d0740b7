import pytest
import torch
from torch import nn

from feint.models.fusion import SpaceToDepthConv
from feint.models.inference import optimize_for_inference


@pytest.mark.usefixtures("on_cpu")
def test_third_party_batch_norms_are_fused(convnet, images):
    optimized = optimize_for_inference(convnet, images[0])
    assert not any(isinstance(submodule, nn.BatchNorm2d) for submodule in optimized.module.modules())
    torch.testing.assert_close(optimized(images[0]), convnet(images[0]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("kernel_size", "padding"), [(7, 3), (3, 1), (3, 0), (2, 0), (4, 1)])
@pytest.mark.parametrize("size", [(16, 16), (9, 14)])
def test_space_to_depth_convolution_equals_the_strided_convolution(kernel_size, padding, size):
    conv = torch.nn.Conv2d(3, 5, kernel_size, 2, padding, bias=kernel_size > 3)
    x = torch.randn(2, 3, *size, requires_grad=True)
    assert SpaceToDepthConv.can_replace(conv)
    actual, expected = SpaceToDepthConv(conv)(x), conv(x)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in (actual, expected)))
