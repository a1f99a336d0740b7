import pytest
import torch

from feint.evaluation.landscape import Landscape, sample_filter_direction
from feint.runtime.rng import make_generator


def test_directions_have_the_norm_of_each_filter(convnet):
    weights = list(convnet.module.parameters())
    parts = sample_filter_direction(convnet.module, make_generator(0)).split([weight.numel() for weight in weights])
    for weight, part in zip(weights, parts, strict=True):
        expected = weight.flatten(1).norm(dim=1) if weight.ndim > 1 else torch.zeros(len(weight))
        torch.testing.assert_close(part.view(len(weight), -1).norm(dim=1), expected)


def test_landscape_is_centered_on_the_trained_loss(mlp, data):
    actual = Landscape(grid=3).measure_losses(mlp, data.train)
    assert actual["losses"][0, 1, 1].item() == pytest.approx(
        torch.nn.functional.cross_entropy(mlp(data.train.x), data.train.y).item(), rel=1e-3
    )
    assert (actual["sharpness"] > 0).all()
    heads_only = Landscape(grid=3, move="heads").measure_losses(mlp, data.train)["sharpness"]
    assert heads_only[0] == 0
    assert heads_only[1] != 0
