import pytest
import torch

from feint.skeleton.networks import spectral


@pytest.mark.parametrize("length", [1, 4, 15, 60, 75, 101, 150])
@pytest.mark.parametrize(("kernel", "stride"), [((9, 1), 1), ((9, 1), 2), ((5, 1), 3), ((3, 1), 1), ((1, 5), 1)])
def test_spectral_convolution_equals_direct_convolution(length, kernel, stride):
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(6, 4, kernel, (stride, 1), [taps // 2 for taps in kernel])
    x = torch.randn(2, *(length if taps > 1 else 3 for taps in kernel), 6, requires_grad=True)
    tiling = spectral.Tiling.from_conv(conv, x)
    assert (tiling.tile_count > 1) == (length > 100)

    def append_gradients(y):
        return y, *torch.autograd.grad(y.sin().sum(), [x, *conv.parameters()])

    direct = conv(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    actual = spectral.apply_convolution(conv, x, tiling, spectral.compute_spectrum(conv, tiling))
    torch.testing.assert_close(append_gradients(actual), append_gradients(direct), atol=2e-4, rtol=1e-4)


def test_spectral_convolution_in_bfloat16_is_within_rounding_error():
    torch.manual_seed(0)
    conv, x = torch.nn.Conv2d(64, 64, (9, 1), padding=(4, 0)), torch.randn(2, 15, 3, 64).relu()
    exact = conv(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    tiling = spectral.Tiling.from_conv(conv, x.bfloat16())
    weights = spectral.compute_spectrum(conv.bfloat16(), tiling)
    with torch.autocast("cpu", torch.bfloat16):
        actual = spectral.apply_convolution(conv, x.bfloat16(), tiling, weights)
    assert weights.dtype == actual.dtype == torch.bfloat16
    assert (actual - exact).norm() < 0.01 * exact.norm()
