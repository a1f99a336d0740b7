"""Fast configurations of the universal methods, and a model on which their losses have closed forms."""

from math import exp, log

import torch
from torch import nn

import feint
from feint import registry
from feint.loading.methods import make_universal_attack
from feint.models.inference import optimize_for_inference
from feint.universal import Batch

BUDGET = feint.Linf(0.08)
REQUIRED_OPTIONS = {"dt-uap": {"classes": 0, "target": 1}, "cd-uap": {"classes": "0-1"}, "ttp": {"target": [1, 2]}}

# On these colors, the logits of `ChannelMeans` are (5, 3, 1) when clean, and (4, 3.5, 2) when perturbed.
CLEAN, DELTA = (0.5, 0.3, 0.1), (-0.1, 0.05, 0.1)
LOG_SUM_EXP = log(exp(4) + exp(3.5) + exp(2))
ENERGY = 16 * (0.4**2 + 0.35**2 + 0.2**2)  # the sum of squares of the one feature layer


def make_quick_method(name, **options):
    fields = registry.UNIVERSAL.resolve_reference(name).model_fields
    defaults = {"passes": 100 if name == "uap" else 48} | ({} if name in ("fff", "uap") else {"batch_size": 4})
    defaults |= REQUIRED_OPTIONS.get(name, {}) | ({"width": 0.05} if "width" in fields else {})
    return make_universal_attack(name, defaults | options)


class ChannelMeans(nn.Module):
    """A classifier whose logits are ten times the channel means."""

    def __init__(self):
        super().__init__()
        self.activation = nn.ReLU()

    def forward(self, x):
        return 10 * self.activation(x).mean((2, 3))


def make_image(color, sample_count=1):
    return torch.tensor(color).view(1, 3, 1, 1).expand(sample_count, 3, 4, 4).clone()


def make_state_and_batch(method, deltas=None, sample_count=1):
    """Return a state on `ChannelMeans` whose perturbation is `deltas` or `DELTA`, and a batch of `CLEAN` images."""
    model = optimize_for_inference(feint.Classifier(ChannelMeans(), feint.ImageDomain(size=4)))
    fit = method.make_state(model, None, feint.Linf(0.1))
    fit.compute_deltas = lambda x: make_image(DELTA) if deltas is None else deltas
    return fit, Batch(make_image(CLEAN, sample_count), torch.zeros(sample_count, dtype=torch.long))
