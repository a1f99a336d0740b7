import copy

import pytest
import torch
from support import wrap_model
from torch import nn

import feint
from feint.models.inference import compute_input_gradient, optimize_for_inference


def compute_gradient(model, x):
    x = x.clone().requires_grad_()
    return compute_input_gradient(model(x)[:, 0], x).flatten(1)


@pytest.mark.usefixtures("on_cpu")
def test_optimized_network_has_nearly_the_original_gradient(network, clips):
    cosines = torch.cosine_similarity(
        compute_gradient(optimize_for_inference(network), clips[0]), compute_gradient(network, clips[0])
    )
    assert cosines.mean() > 0.95


class ReusedConvolution(nn.Module):
    """Fusing this norm would be wrong, since the convolution's output is used twice."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
        self.norm.running_var.fill_(0.01)

    def forward(self, x):
        y = self.conv(x)
        return (self.norm(y) * y).mean((2, 3))


class ContiguousOnly(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.linear = nn.Conv2d(3, 2, 3), nn.Linear(2 * 14 * 14, 4)

    def forward(self, x):
        return self.linear(self.conv(x).view(len(x), -1))


@pytest.mark.parametrize("build_module", [ReusedConvolution, ContiguousOnly])
def test_original_module_is_used_if_the_copy_disagrees(build_module, images):
    model = feint.Classifier(build_module(), feint.ImageDomain(size=16))
    assert optimize_for_inference(model, images[0]).module is model.module
    torch.testing.assert_close(
        optimize_for_inference(model, images[0])(images[0]), copy.deepcopy(model).eval()(images[0])
    )
    assert model.module.training


class FailingAttack(feint.attacks.IFGSM):
    def recipe(self, run):
        return feint.attacks.Recipe(filter=lambda gradient: gradient if run.step < 2 else 1 / 0)


@pytest.mark.parametrize(
    "build_module", [ReusedConvolution, lambda: nn.Sequential(ContiguousOnly(), nn.BatchNorm1d(4))]
)
def test_model_in_training_mode_is_unchanged_even_if_the_attack_raises(build_module, images):
    module = build_module().train()
    module(images[0]).sum().backward()
    next(module.parameters()).requires_grad_(False)
    before, gradients = copy.deepcopy(module), [weight.grad.clone() for weight in module.parameters()]
    model = feint.Classifier(module, feint.ImageDomain(size=16))
    feint.attacks.BA(steps=1, draws=1, epochs=1).fit(model, feint.Split.of(*images))(model, *images, feint.Linf(0.1))
    with pytest.raises(ZeroDivisionError):
        FailingAttack(steps=5)(model, *images, feint.Linf(0.1))
    assert all(submodule.training for submodule in module.modules())
    torch.testing.assert_close(module.state_dict(), before.state_dict(), atol=0, rtol=0)
    assert [w.requires_grad for w in module.parameters()] == [w.requires_grad for w in before.parameters()]
    torch.testing.assert_close([weight.grad for weight in module.parameters()], gradients, atol=0, rtol=0)


def test_out_of_memory_error_halves_the_chunk_size(mlp, clips):
    def limit_batch_size(x):
        if len(x) > 2:
            raise torch.OutOfMemoryError
        return x

    attack, budget = feint.attacks.MIFGSM(steps=3), feint.Linf(0.05)
    torch.testing.assert_close(
        attack(wrap_model(mlp, before=limit_batch_size), *clips, budget), attack(mlp, *clips, budget)
    )


def test_stochastic_model_predicts_by_majority_vote(mlp, data):
    noisy = wrap_model(
        mlp, after=lambda logits: logits + 100 * torch.randn_like(logits) * (torch.rand(len(logits), 1) < 0.2)
    )
    optimized, x = optimize_for_inference(noisy), data.test.x
    assert optimized.is_stochastic
    assert torch.equal(optimized.predict(x), mlp(x).argmax(1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.linear = nn.LSTM(60, 16, batch_first=True), nn.Linear(16, 8)

    def forward(self, x):
        with torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled):
            self.used_cudnn = torch.backends.cudnn.enabled
            return self.linear(self.lstm(x.transpose(1, 2).flatten(2))[0][:, -1])


def test_recurrent_model_runs_without_cudnn_and_may_set_its_flags(data, clips):
    model = feint.Classifier(Recurrent(), data.domain)
    optimized = optimize_for_inference(model, clips[0])
    assert optimized.module is not model.module
    assert (feint.attacks.IFGSM(steps=1)(optimized, *clips, feint.Linf(0.1)) != clips[0]).any()
    assert (optimized.module.used_cudnn, torch.backends.cudnn.enabled) == (False, True)
