"""Models that break the contract in ways that users do."""

import torch
from torch import nn

from support import WrappedModule


def build_flat():
    return nn.Sequential(nn.Flatten(), nn.Linear(960, 8))


def build_wrong_size():
    return nn.Sequential(nn.Flatten(), nn.Linear(77, 8))


def build_dict():
    return WrappedModule(build_flat(), after=lambda logits: {"classes": logits.argmax(1)})


def build_classes():
    return WrappedModule(build_flat(), after=lambda logits: logits.argmax(1))


def build_squeezing():
    return WrappedModule(build_flat(), after=torch.squeeze)


def build_without_backward():
    return WrappedModule(build_flat(), after=lambda logits: logits.sigmoid().add_(1))


def build_program():
    return torch.export.export(build_flat(), (torch.zeros(2, 3, 16, 20, 1),))


def build_fixed_batch():
    return build_program().module()


def build_softmax():
    return WrappedModule(build_flat(), after=lambda logits: logits.softmax(1))
