"""Cached, resumable training of a registered network, with or without a defense."""

from pathlib import Path
from typing import Any

from pydantic import Field

from feint import limits, registry
from feint.core.dataset import Dataset
from feint.defenses.base import GRADIENT_PASSES_PER_SAMPLE, Defense, TrainingContext
from feint.errors import FeintError
from feint.loading.models import make_model_artifact, restore_model
from feint.models.classifier import Classifier
from feint.skeleton.domain import require_skeleton_domain
from feint.skeleton.networks.config import NetworkConfig, NetworkName
from feint.skeleton.networks.streams import Stream
from feint.storage.artifact import load_or_compute
from feint.storage.cache import get_cache_directory
from feint.storage.code_hash import hash_code
from feint.storage.hashing import hash_json
from feint.training import distributed
from feint.training.presets import TrainingConfig

VERSION = 2  # increment whenever the same job would train different weights


class TrainingJob(TrainingConfig):
    """All options that determine a trained model, apart from the data."""

    display_name = "training"

    network: NetworkName
    """The registered name of the network."""
    width: float = Field(default=1.0, gt=0, le=limits.MAX_WIDTH)
    """The multiplier on the number of channels."""
    stream: Stream = "joint"
    """The inputs, with one backbone each: joint, bone, joint-motion or bone-motion, joined by `+`; or `both`."""
    defense: str | None = None
    """The registered name of a defense to train with."""
    defense_options: dict[str, Any] = Field(default_factory=dict)
    """The options of that defense."""

    def make_defense(self) -> Defense | None:
        """Validate the job, and return its defense if it has one.

        Raises:
            FeintError: If the network, its recipe, the defense or one of the defense's options is invalid.
        """
        self.resolve_preset(self.network, 0)
        if self.defense is None:
            if self.defense_options:
                raise FeintError(f"'{next(iter(self.defense_options))}' is an option of a defense, but none is chosen.")
            return None
        defense_class = registry.DEFENSES.load_component(self.defense)
        if not (isinstance(defense_class, type) and issubclass(defense_class, Defense)):
            raise FeintError(
                f"The entry point of defense '{self.defense}' must be a subclass of feint.defenses.Defense, "
                f"got {defense_class!r}."
            )
        return defense_class(**self.defense_options)

    def get_cache_path(self, data: Dataset) -> Path:
        """Return the cache path of the model that this job trains on `data`."""
        defense = self.make_defense()
        data_key = [data.train.fingerprint, data.validation.fingerprint, data.domain.model_dump()]
        data_key += [list(data.class_names), describe_source(data)]
        options = self.model_dump(exclude={"defense_options"})
        if defense is not None:
            options["of"] = defense.model_dump()
        key = hash_json(VERSION, data_key, options, distributed.get_rank_and_world_size()[1], *self._hash_plugins())
        return get_cache_directory("models") / f"{key}.safetensors"

    def estimate_gradient_passes(self, sample_count: int) -> float:
        """Estimate the cost of training on `sample_count` samples, in units of one sample's input gradient."""
        defense, epoch_count = self.make_defense(), self.resolve_preset(self.network, sample_count).epochs
        if defense is None:
            return sample_count * epoch_count * GRADIENT_PASSES_PER_SAMPLE
        return defense.estimate_gradient_passes(sample_count, epoch_count)

    def build_untrained_model(self, data: Dataset) -> Classifier:
        """Build the network for `data` with initial weights and no defense, as a placeholder for the trained one."""
        domain = require_skeleton_domain(data.domain, "Training")
        network_config = self._make_network_config(max(data.classes, 2))
        metadata = {"source": network_config.model_dump(), "class_names": list(data.class_names)}
        return Classifier(network_config.build(domain).eval(), domain, metadata=metadata)

    def load_or_train(self, data: Dataset) -> Classifier:
        """Load the model from the cache, or train it, resuming from a checkpoint if there is one."""
        model_path = self.get_cache_path(data)
        checkpoint_path = model_path.with_suffix(".partial")
        if distributed.get_rank_and_world_size()[1] > 1:  # all processes must train, so none may wait for a lock
            model = self._train_model(data, checkpoint_path)
        else:
            artifact = load_or_compute(
                model_path, "model", lambda: make_model_artifact(self._train_model(data, checkpoint_path))
            )
            model = restore_model(artifact, model_path)
        checkpoint_path.unlink(missing_ok=True)
        return model

    def _make_network_config(self, class_count: int) -> NetworkConfig:
        return NetworkConfig(network=self.network, classes=class_count, width=self.width, stream=self.stream)

    def _hash_plugins(self) -> list[str]:
        """Hash the code of a plug-in network or defense, so that editing it invalidates the cached model."""
        return [
            hash_code(entry_module=components[name.lower()].module_name)
            for components, name in ((registry.NETWORKS, self.network), (registry.DEFENSES, self.defense))
            if name is not None and components[name.lower()].distribution is not None
        ]

    def _train_model(self, data: Dataset, checkpoint_path: Path) -> Classifier:
        if data.classes < 2:
            raise FeintError(f"Training needs at least two classes, and the data have {data.classes}.")
        context = TrainingContext(
            self._make_network_config(data.classes),
            TrainingConfig(**self.model_dump(include=set(TrainingConfig.model_fields))),
            data,
            checkpoint_path,
            lambda: self.replace(defense=None, defense_options={}).load_or_train(data),
        )
        defense = self.make_defense()
        model = context.train_network() if defense is None else defense.train_model(context)
        model.metadata["data"] = describe_source(data)
        if defense is not None:
            model.metadata["defense"] = {str(self.defense).lower(): defense.model_dump()}
        return model


def describe_source(data: Dataset) -> dict[str, Any]:
    """Return how `data` were read, so that other data can be read in the same way or be rejected."""
    return {"format": data.format, "protocol": data.protocol, "joint_names": list(data.joint_names)}


def train(network: str, data: Dataset, **options: Any) -> Classifier:
    """Train a skeleton network, or load it from the cache if the same job has already run.

    Args:
        network: A registered network's name, such as "stgcn".
        data: A labeled skeleton data set.
        **options: Those of `feint train`: `width`, `stream`, `recipe`, `epochs`, `rate`, `batch_size`, `precision`,
            `seed`, `defense` and `defense_options`.

    Returns:
        The model at its best validation epoch, on the CPU and in evaluation mode.

    Raises:
        FeintError: If an option is invalid, the data are unsuitable, or the loss diverges.
    """
    return TrainingJob(network=network, **options).load_or_train(data)
