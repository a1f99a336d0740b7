import torch

from feint.skeleton.networks.ctrgcn import ChannelwiseMixing


def test_channelwise_mixing_gradients_match_finite_differences():
    shapes = [(2, 3, 4, 2), (3 * 5, 2), (3 * 5, 1), (2, 5, 3 * 4, 4)]
    assert torch.autograd.gradcheck(ChannelwiseMixing.apply, [torch.randn(s).double().requires_grad_() for s in shapes])
