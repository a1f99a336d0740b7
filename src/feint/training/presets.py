"""A user's training options, and how they override a network's preset."""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from feint.config import Config
from feint.errors import FeintError
from feint.runtime.device import Precision
from feint.skeleton.networks.preset import TrainingPreset
from feint.skeleton.networks.spec import load_network_spec

LARGE_DATASET_SIZE = 5000


class TrainingConfig(Config):
    """Training options. Those that are unset come from the recipe."""

    display_name = "training"

    recipe: Literal["default", "paper"] = "default"
    """The hyperparameter preset: Feint's, or the network's published one."""
    epochs: int | None = Field(default=None, ge=1)
    """The number of epochs; the recipe's if unset."""
    batch_size: int | None = Field(default=None, ge=2)
    """The number of clips per step, over all processes; the recipe's if unset."""
    rate: float | None = Field(default=None, gt=0)
    """The peak learning rate; the recipe's if unset."""
    precision: Precision = "auto"
    """`auto` uses bfloat16 autocast on devices that support it; `float32` disables autocast."""
    seed: int = 0
    """The seed of the initial weights, the batch order, dropout and augmentation."""

    def resolve_preset(self, network: str, sample_count: int) -> TrainingPreset:
        """Return the preset of the registered `network` for `sample_count` training clips, with these overrides.

        Raises:
            FeintError: If `recipe` is "paper" and the network has no paper preset.
        """
        spec = load_network_spec(network)
        if self.recipe == "default":
            preset = replace(spec.default_preset, batch_size=64 if sample_count >= LARGE_DATASET_SIZE else 16)
        elif spec.paper_preset is None:
            raise FeintError(f"Network '{network}' has no paper_preset, so recipe must be 'default', got 'paper'.")
        else:
            preset = spec.paper_preset
        return replace(
            preset,
            epochs=self.epochs or preset.epochs,
            batch_size=self.batch_size or preset.batch_size,
            learning_rate=self.rate or preset.learning_rate,
        )
