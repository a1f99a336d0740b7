"""UAP's DeepFool steps and convergence."""

from math import sqrt

import pytest
import torch
from support.universal import make_image, make_state_and_batch

import feint
from feint import universal
from feint.universal import UAP
from feint.universal.methods.uap import compute_jacobian


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize(
    ("options", "length"), [({}, 1.02), ({"overshoot": 0.5}, 1.5), ({"min_step_size": 2}, 2 * sqrt(3 / 2))]
)
def test_deepfool_crosses_nearest_boundary(options, length):
    fit, batch = make_state_and_batch(method := universal.UAP(preset="paper", **options))
    shift, pass_count = method.run_deepfool(fit, batch.x, label=0)
    torch.testing.assert_close(shift, length * make_image((-0.1, 0.1, 0.0)), atol=1e-4, rtol=0)
    assert pass_count == 2


class ThroughNumpy(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: torch.from_numpy(gradient.numpy()))


@pytest.mark.parametrize("first", [torch.clone, ThroughNumpy.apply])
def test_compute_jacobian_returns_every_gradient(first):
    point = torch.tensor([[2.0, 3]], requires_grad=True)
    a, b = first(point)[0]
    assert compute_jacobian(torch.stack([a * b, a - b, b * b]), point).tolist() == [[3, 2], [1, -1], [0, 6]]


def test_fit_stops_when_every_input_is_misclassified(convnet, images, monkeypatch) -> None:
    step_indices, original_step = [], UAP.step
    monkeypatch.setattr(UAP, "step", lambda *args: step_indices.append(args[1].step) or original_step(*args))
    x = images[0][:1]
    perturbation = UAP(passes=3000).fit(convnet, feint.Split.of(x), feint.Linf(0.5))
    assert convnet(perturbation(x)).argmax() != convnet(x).argmax()
    assert len(step_indices) < 100
