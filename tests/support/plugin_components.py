"""Third-party networks and a defense, and a distribution that declares them as entry points."""

import torch
from torch import nn

from feint import registry
from feint.defenses import Defense
from feint.skeleton.networks.spec import NetworkSpec

ENTRY_POINTS = """
[feint.defenses]
logit-decay = support.plugin_components:LogitDecay
not-a-defense = support.plugin_components:CONV

[feint.networks]
conv = support.plugin_components:CONV
recurrent = support.plugin_components:RECURRENT
linear = support.plugin_components:LINEAR
wrong-shape = support.plugin_components:WRONG_SHAPE
not-a-spec = support.plugin_components:ConvNetwork
"""


class ConvNetwork(nn.Module):
    """Channels-first, with persons on the batch axis, a `view` of a convolution's output and an unused parameter."""

    def __init__(self, config):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(inplace=True)),
            *(nn.Conv2d(8, 6, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool2d(2)),
        )
        self.classify = nn.Linear(24 * config.person_count, config.class_count)
        self.unused = nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return self.classify(self.layers(x.permute(0, 4, 1, 2, 3).flatten(0, 1)).view(len(x), -1))


class RecurrentNetwork(nn.Module):
    """Time-first, with a layer that returns a tuple."""

    def __init__(self, config):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(3 * config.joint_count * config.person_count, 8), nn.Tanh())
        self.lstm = nn.LSTM(8, 8)
        self.classify = nn.Linear(8, config.class_count)

    def forward(self, x):
        return self.classify(self.lstm(self.embed(x.movedim(2, 0).flatten(2)))[0][-1])


class LogitDecay(Defense):
    weight: float = 0.1

    def train_model(self, context):
        return context.train_network(lambda trainer, x, logits, rng: self.weight * logits.square().mean())


CONV = NetworkSpec(build=ConvNetwork)
RECURRENT = NetworkSpec(build=RecurrentNetwork)
LINEAR = NetworkSpec(build=lambda config: nn.Sequential(nn.Flatten(), nn.LazyLinear(config.class_count)))
WRONG_SHAPE = NetworkSpec(build=lambda config: nn.Flatten())


def install_plugins(directory, monkeypatch, *network_entries):
    """Write the distribution to `directory`, and register its components for the duration of one test."""
    metadata_directory = directory / "feint_test_components-1.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: feint-test-components\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text(ENTRY_POINTS + "\n".join(network_entries))
    monkeypatch.syspath_prepend(directory)
    for components in (registry.NETWORKS, registry.DEFENSES):
        rescanned = registry.Registry(components.kind, components.group, {})
        monkeypatch.setattr(components, "_plugins", dict(rescanned))
