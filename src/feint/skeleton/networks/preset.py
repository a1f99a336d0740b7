"""The optimizer, schedule and regularization with which a network is trained."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn


@dataclass(frozen=True)
class TrainingPreset:
    """The hyperparameters of one training recipe.

    Attributes:
        optimizer: AdamW, or SGD with Nesterov momentum 0.9.
        learning_rate: The peak learning rate.
        weight_decay: The optimizer's weight decay.
        epochs: The number of epochs.
        batch_size: The number of clips per step, over all processes.
        milestones: The fractions of the run at which the learning rate is divided by 10; None for cosine decay.
        warmup_fraction: The fraction of the run over which the learning rate rises linearly.
        uses_augmentation: Whether the domain's augmentation is applied to each batch.
        uses_dropout: If false, the probability of every `nn.Dropout` is set to 0.
        label_smoothing: The label smoothing of the cross-entropy.
    """

    optimizer: Literal["adamw", "sgd"]
    learning_rate: float
    weight_decay: float
    epochs: int
    batch_size: int = 64
    milestones: tuple[float, ...] | None = None
    warmup_fraction: float = 0.0
    uses_augmentation: bool = False
    uses_dropout: bool = True
    label_smoothing: float = 0.0

    def make_optimizer(self, module: nn.Module) -> torch.optim.Optimizer:
        """Create the optimizer for the parameters of `module`."""
        parameters = module.parameters()
        if self.optimizer == "sgd":
            return torch.optim.SGD(parameters, self.learning_rate, 0.9, weight_decay=self.weight_decay, nesterov=True)
        return torch.optim.AdamW(parameters, self.learning_rate, weight_decay=self.weight_decay, fused=True)

    def compute_learning_rate(self, epoch: float) -> float:
        """Return the learning rate at a fractional, zero-based `epoch`."""
        progress = epoch / self.epochs
        if progress < self.warmup_fraction:
            return self.learning_rate * (0.02 + 0.98 * progress / self.warmup_fraction)
        if self.milestones is None:
            return self.learning_rate * (0.01 + 0.99 * (1 + math.cos(math.pi * progress)) / 2)
        return self.learning_rate * 0.1 ** sum(progress >= milestone for milestone in self.milestones)


DEFAULT_PRESET = TrainingPreset(
    "adamw", 2e-3, 0.05, epochs=35, warmup_fraction=0.1, uses_augmentation=True, uses_dropout=False
)
