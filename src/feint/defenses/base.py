"""The interface of a defense."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from feint.config import Config
from feint.core.dataset import Dataset
from feint.models.classifier import Classifier
from feint.skeleton.networks.config import NetworkConfig
from feint.training.presets import TrainingConfig
from feint.training.supervised import Penalty, train_network

GRADIENT_PASSES_PER_SAMPLE = 2.5
"""The cost of one undefended training step, per sample, in units of one input gradient."""


@dataclass(frozen=True)
class TrainingContext:
    """The inputs of `Defense.train_model`.

    Attributes:
        network_config: The network that the user chose.
        training_config: The user's training options.
        data: The data set.
        checkpoint_path: A file in which one training run may save its progress. It is deleted afterward.
        load_undefended_model: Returns the same network trained without a defense, from the cache if it is there.
    """

    network_config: NetworkConfig
    training_config: TrainingConfig
    data: Dataset
    checkpoint_path: Path
    load_undefended_model: Callable[[], Classifier]

    def train_network(self, penalty: Penalty | None = None) -> Classifier:
        """Train the network from scratch, resumably, and data-parallel under torchrun.

        Args:
            penalty: Called as `penalty(trainer, x, logits, rng)` at each step, with logits of shape
                (N, streams, classes), and returns a scalar to add to the loss. `trainer.compute_logits(x)` runs the
                network on other inputs.
        """
        return train_network(self.network_config, self.data, self.training_config, penalty, self.checkpoint_path)


class Defense(Config):
    """The base class of defenses. A plug-in registers a subclass in the entry point group `feint.defenses`.

    Declare options as annotated fields. They are stored in the model's metadata under the defense's registered name.
    """

    @abstractmethod
    def train_model(self, context: TrainingContext) -> Classifier:
        """Return the defended model, derived from `context.train_network` or `context.load_undefended_model`."""

    def estimate_gradient_passes(self, sample_count: int, epoch_count: int) -> float:
        """Estimate the cost of `train_model` in input gradients, for dry runs. The default is undefended training's.

        Args:
            sample_count: The number of training samples.
            epoch_count: The number of epochs of the network's training recipe.
        """
        return sample_count * epoch_count * GRADIENT_PASSES_PER_SAMPLE
