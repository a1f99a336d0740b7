"""Generator networks. They operate on a domain's NCHW view, of any height and width."""

import math

import torch
from torch import Tensor, nn

Size = tuple[int, ...]
"""The (channels, height, width) of a generator's output."""


def _append_norm_and_relu(layer: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU(inplace=True)]


def _make_upsampling_block(in_channels: int, out_channels: int, stride: tuple[int, int]) -> list[nn.Module]:
    return _append_norm_and_relu(
        nn.ConvTranspose2d(in_channels, out_channels, 3, stride, 1, (stride[0] - 1, stride[1] - 1), bias=False)
    )


def _scale_channel_counts(width: float, *channels: int) -> list[int]:
    return [max(round(count * width), 4) for count in channels]


def initialize_normal_weights(generator: nn.Module) -> None:
    """Apply GAP's initialization: N(0, 0.02^2) for convolution weights, and N(1, 0.02^2) for batch norm scales."""
    for layer in generator.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.BatchNorm2d):
            nn.init.normal_(layer.weight, mean=1.0 if isinstance(layer, nn.BatchNorm2d) else 0.0, std=0.02)


class ResNetGenerator(nn.Module):
    """The ResNet generator of GAP, CD-TAP and TTP: maps an NCHW input to an output of its shape, in (-1, 1)."""

    def __init__(self, size: Size, stride: tuple[int, int], width: float) -> None:
        super().__init__()
        channels, (small, medium, large) = size[0], _scale_channel_counts(width, 64, 128, 256)
        can_reflect = min(size[1] // stride[0] ** 2, size[2] // stride[1] ** 2) > 3

        def make_conv(in_channels: int, out_channels: int, kernel_size: int) -> nn.Conv2d:
            return nn.Conv2d(
                in_channels,
                out_channels,
                kernel_size,
                padding=kernel_size // 2,
                padding_mode="reflect" if can_reflect else "zeros",
            )

        self.encode = nn.Sequential(
            *_append_norm_and_relu(make_conv(channels, small, 7)),
            *_append_norm_and_relu(nn.Conv2d(small, medium, 3, stride, 1)),
            *_append_norm_and_relu(nn.Conv2d(medium, large, 3, stride, 1)),
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(
                *_append_norm_and_relu(make_conv(large, large, 3)),
                *_append_norm_and_relu(make_conv(large, large, 3))[:2],
            )
            for _ in range(6)
        )
        self.decode = nn.Sequential(
            *_make_upsampling_block(large, medium, stride),
            *_make_upsampling_block(medium, small, stride),
            make_conv(small, channels, 7),
        )

    def forward(self, nchw: Tensor) -> Tensor:
        features = self.encode(nchw.contiguous(memory_format=torch.channels_last))
        for block in self.blocks:
            features = features + block(features)
        return self.decode(features)[:, :, : nchw.shape[2], : nchw.shape[3]].float().tanh()


class Upsampler(nn.Module):
    """The generator of NAG and AAA: maps a latent vector to an NCHW output in (-1, 1), in six upsampling stages."""

    def __init__(self, size: Size, stride: tuple[int, int], width: float, latent_size: int) -> None:
        super().__init__()
        self.size, channels = size, _scale_channel_counts(width, 448, 256, 128, 64, 64, 64, 64)
        start_size = (channels[0], math.ceil(size[1] / stride[0] ** 6), math.ceil(size[2] / stride[1] ** 6))
        self.start = nn.Sequential(
            nn.Linear(latent_size, math.prod(start_size)), nn.Unflatten(1, start_size), nn.ReLU()
        )
        self.steps = nn.Sequential(
            *(layer for i in range(6) for layer in _make_upsampling_block(channels[i], channels[i + 1], stride))
        )
        self.finish = nn.Conv2d(channels[-1], size[0], 3, padding=1)

    def forward(self, latent: Tensor) -> Tensor:
        features = self.steps(self.start(latent).contiguous(memory_format=torch.channels_last))
        return self.finish(features)[:, :, : self.size[1], : self.size[2]].float().tanh()


class DenseGenerator(nn.Module):
    """The generator of GM-UAP: transposed convolutions to 3 x 33 x 33, then dense layers, with a linear output."""

    def __init__(self, size: Size, width: float, latent_size: int) -> None:
        super().__init__()
        channels, (first, second) = (
            [latent_size, *_scale_channel_counts(width, 256, 128, 64, 32), 3],
            _scale_channel_counts(width, 512, 1024),
        )
        layers: list[nn.Module] = [nn.Unflatten(1, (latent_size, 1, 1))]
        for i in range(5):
            layers += _append_norm_and_relu(
                nn.ConvTranspose2d(channels[i], channels[i + 1], 3, 2 if i else 1, 1 if i else 0)
            )
        layers += [nn.Flatten(), nn.Linear(3 * 33 * 33, first), nn.BatchNorm1d(first), nn.ReLU()]
        layers += [nn.Linear(first, second), nn.BatchNorm1d(second), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Linear(second, math.prod(size)), nn.Unflatten(1, size))

    def forward(self, latent: Tensor) -> Tensor:
        return self.layers(latent).float()
