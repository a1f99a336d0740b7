"""What only a GPU can get wrong. With FEINT_DEVICE=cuda, all other tests run on it too."""

import copy

import pytest
import torch
from support.attacks import make_quick_attack
from support.universal import make_quick_method

import feint
from feint import registry
from feint.attacks import Run
from feint.core.criterion import Criterion
from feint.evaluation.landscape import Landscape
from feint.loading.methods import make_attack
from feint.models.inference import optimize_for_inference
from feint.skeleton.layout import NTU
from feint.skeleton.networks.config import NetworkConfig

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

DOMAIN, BUDGET = feint.SkeletonDomain(layout=NTU, persons=2), feint.Linf(0.05)
CLIPS = torch.randn(3, 4, *DOMAIN.shape, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(4)


@pytest.fixture(autouse=True)
def on_gpu(monkeypatch):
    monkeypatch.setenv("FEINT_DEVICE", "cuda")


def build_untrained_model(name):
    network_config = NetworkConfig(network=name, classes=5, width=0.25, stream="both" if name == "agcn" else "joint")
    return feint.Classifier(
        network_config.build(DOMAIN).eval(), DOMAIN, metadata={"source": network_config.model_dump()}
    )


@pytest.mark.parametrize("name", registry.NETWORKS)
def test_gpu_predictions_have_cpu_precision(name):
    model = build_untrained_model(name)
    expected = model(CLIPS[0])
    assert (
        optimize_for_inference(model, precision="float32").predict_logits(CLIPS[0]) - expected
    ).norm() < 2e-5 * expected.norm()


@pytest.mark.parametrize("name", sorted(set(registry.ATTACKS) - {"noise", "ba"}))
def test_attack_step_never_synchronizes(name):
    optimized = optimize_for_inference(build_untrained_model("stgcn"))
    attack = make_attack(name, {"steps": 30, "early_stop": "never"}).fit(optimized, feint.Split.of(CLIPS[1], LABELS))
    run = Run(attack, [optimized], CLIPS[0], Criterion(LABELS), BUDGET)
    steps = run.iterate_steps()
    next(steps)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert [next(steps), next(steps)] == [2, 3]
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture(params=["own module, images", "network, skeletons"])
def gpu_inputs(request, convnet, images, network, data):
    """A model, inputs and labels that their user has put on the GPU."""
    model, (x, y) = (convnet, images) if "images" in request.param else (network, (data.test.x, data.test.y))
    return copy.deepcopy(model).cuda(), x.cuda(), y.cuda()


@pytest.mark.parametrize("name", registry.ATTACKS)
def test_attack_output_is_on_the_input_device(name, gpu_inputs):
    model, x, y = gpu_inputs
    if name in ("smart", "ciasa") and x.ndim == 4:
        pytest.skip("for skeletons only")
    attack, x, y = make_quick_attack(name, model, feint.Split.of(x, y)), x[:4], y[:4]
    for inputs, labels, target in [(x, y, None), (x, y.cpu(), (y + 1) % 4), (x.cpu(), 0 * y, 1)]:
        adversarial = attack(model, inputs, labels, BUDGET, target)
        assert adversarial.device == inputs.device
        assert not torch.equal(adversarial, inputs)
        assert len(feint.evaluate(model, inputs, adversarial, labels, BUDGET, target).is_successful) == 4


@pytest.mark.parametrize("name", registry.UNIVERSAL)
def test_perturbation_fitted_on_the_gpu_applies_on_any_device(name, gpu_inputs, tmp_path):
    model, x, y = gpu_inputs
    fitted = make_quick_method(name).fit(model, feint.Split.of(x, y), BUDGET)
    fitted.save(tmp_path / "uap.safetensors")
    for candidate in (fitted, feint.load_perturbation(tmp_path / "uap.safetensors")):
        assert candidate(x[:3]).is_cuda
        torch.testing.assert_close(candidate(x[:3]).cpu(), fitted(x[:3].cpu()), atol=1e-3, rtol=0)


@pytest.fixture
def gpu_data(data):
    clips = feint.Split.of(data.test.x.cuda(), data.test.y.cuda())
    return feint.Dataset("moved", data.domain, data.class_names, clips, clips, clips)


def test_gpu_model_is_defended_measured_and_saved(network, gpu_data, tmp_path):
    model, clips = copy.deepcopy(network).cuda(), gpu_data.test
    defended = feint.defenses.BEAT(epochs=1, steps=1).fit(model, gpu_data)
    for candidate in (model, defended):
        feint.save_model(candidate, tmp_path / "model.safetensors")
        assert feint.load_model(tmp_path / "model.safetensors").fingerprint == candidate.fingerprint
        losses = Landscape(grid=3, samples=4).measure_losses(candidate, clips)["losses"]
        assert losses.shape == (3, 3, 3)
        assert losses.isfinite().all()
    assert model(clips.x.cuda()).is_cuda


@pytest.mark.parametrize("name", registry.NETWORKS)
def test_every_network_trains_and_returns_to_the_cpu(name, data, gpu_data):
    assert feint.train(name, gpu_data, width=0.125, epochs=1)(data.test.x).isfinite().all()
