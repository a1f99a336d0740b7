"""Outputs of the built-in networks with seeded weights, as stored in tests/stored/networks.

To store those of a new network, run `python -m support.regression NAME` in tests/.
"""

import sys
import zlib
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import feint
from feint.skeleton.layout import BENCHMARK_HDM05, NTU, UTD_MHAD
from feint.skeleton.networks.config import NetworkConfig

STORED_DIRECTORY = Path(__file__).parents[1] / "stored" / "networks"
VARIANTS = {
    "two-stream": (UTD_MHAD, 2, {"stream": "both"}),
    "imported-ntu": (NTU, 2, {"stream": "bone", "imported": True}),
    "imported-hdm05": (BENCHMARK_HDM05, 1, {"imported": True}),
}
"""The layout, person count and network options of each variant."""


def sample_uniform(label, shape):
    """Sample from [-1, 1) with NumPy's legacy generator, whose output is the same in every version."""
    return torch.from_numpy(np.random.RandomState(zlib.crc32(label.encode())).uniform(-1, 1, shape)).float()


@torch.no_grad()
def build_seeded_network(config, domain):
    """Build a network in which every branch affects the logits, and no value comes from PyTorch's RNG."""
    network, reseeded = config.build(domain, seed=0), config.build(domain, seed=1)
    for name, parameter in network.named_parameters():
        noise = sample_uniform(name, parameter.shape)
        if name.endswith("weight"):
            parameter.copy_(0.7 + 0.3 * noise if parameter.ndim == 1 else noise * (3 / parameter[0].numel()) ** 0.5)
        elif name.endswith("bias") or not torch.equal(parameter, reseeded.get_parameter(name)):
            parameter.copy_(0.1 * noise)
        else:  # a graph or a gain: its deterministic initial value is under test too
            parameter.add_(0.1 * noise)
    calibrate_batch_norms(network.eval(), sample_uniform("calibration", (4, *domain.shape)))
    for name, buffer in network.named_buffers():
        if name.endswith(("running_mean", "running_var")):
            buffer.mul_(1.2 + 0.2 * sample_uniform(name, buffer.shape))
    return network.eval()


def calibrate_batch_norms(network, x):
    """Set the running statistics to those of `x`, so that activations neither vanish nor saturate with depth."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            module.train().momentum = 1.0
    network(x)


def compute_outputs(name, variant):
    """Return the logits of two clips, and the sum over frames and the norm over joints of their input gradient."""
    layout, person_count, options = VARIANTS[variant]
    domain = feint.SkeletonDomain(layout=layout, frames=20, persons=person_count)
    network = build_seeded_network(NetworkConfig(network=name, classes=5, width=0.25, **options), domain)
    x = sample_uniform("inputs", (2, *domain.shape)).requires_grad_()
    logits = network(x)
    (gradient,) = torch.autograd.grad(F.mse_loss(logits, sample_uniform("targets", logits.shape)), x)
    return {"logits": logits.detach(), "joint_gradient": gradient.sum(2), "frame_gradient": gradient.norm(dim=3)}


def load_outputs(name, variant):
    with np.load(STORED_DIRECTORY / f"{name}.npz") as arrays:
        return {key.partition(".")[2]: torch.from_numpy(arrays[key]) for key in arrays if key.startswith(f"{variant}.")}


def save_outputs(name):
    arrays = {
        f"{variant}.{key}": value for variant in VARIANTS for key, value in compute_outputs(name, variant).items()
    }
    np.savez(STORED_DIRECTORY / f"{name}.npz", **arrays)


if __name__ == "__main__":
    for network_name in sys.argv[1:]:
        save_outputs(network_name)
