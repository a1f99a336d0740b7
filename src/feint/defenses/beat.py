"""Wang, Diao, Tan and Guo, "Defending black-box skeleton-based human activity classifiers", AAAI 2023."""

import copy
import math
from collections.abc import Callable
from pathlib import Path

import torch
from pydantic import Field
from torch import Tensor

from feint.bayesian.posterior import HeadSampler, PosteriorConfig, check_training_data
from feint.core.criterion import Criterion
from feint.core.dataset import Dataset
from feint.core.losses import attack_cross_entropy
from feint.defenses.base import Defense, TrainingContext
from feint.errors import FeintError
from feint.models.classifier import Classifier
from feint.models.heads import HeadConfig, HeadEnsemble
from feint.models.inference import InferenceModel, compute_input_gradient, optimize_for_inference
from feint.runtime.rng import PerSampleRNG
from feint.skeleton.domain import require_skeleton_domain
from feint.skeleton.motion import compute_bone_lengths, compute_time_difference
from feint.skeleton.networks.backbone import SkeletonNetwork
from feint.skeleton.pipeline_data import map_inputs
from feint.skeleton.pipeline_model import PipelineClassifier
from feint.training.loop import count_steps_per_epoch, list_training_sample_keys, run_epochs

LANGEVIN_STEP = 0.05
LANGEVIN_NOISE = 5e-3
NEIGHBOR_RADIUS = 0.05
DISTANCE_WEIGHT = 1e-3


class BEAT(Defense):
    """Bayesian heads on a fixed network, trained as an energy-based model of clips and their adversarial neighbors."""

    heads: int = Field(default=5, ge=1, le=100)
    """The number of Bayesian heads, whose logits are summed."""
    epochs: int = Field(default=20, ge=1)
    """The number of epochs for which the heads are sampled."""
    batch_size: int = Field(default=64, ge=1)
    """The number of clips per sampling step."""
    steps: int = Field(default=10, ge=1)
    """The number of Langevin steps for each negative sample and each adversarial neighbor."""
    energy: float = Field(default=0.3, ge=0)
    """The weight of the energy gap between clean and negative samples."""
    neighbours: float = Field(default=0.1, ge=0)
    """The weight of the cross-entropy on adversarial neighbors."""
    seed: int = 0
    """The seed of the heads' initial weights, the batch order and the sampling noise."""

    def train_model(self, context: TrainingContext) -> Classifier:
        return self.fit(context.load_undefended_model(), context.data, context.checkpoint_path)

    def estimate_gradient_passes(self, sample_count: int, epoch_count: int) -> float:
        """Estimate the cost of the heads alone, since the backbone is shared with the undefended model."""
        return sample_count * self.epochs * (2 * self.steps + 2)

    def fit(self, model: Classifier, data: Dataset, checkpoint_path: Path | None = None) -> Classifier:
        """Return a copy of `model` that predicts through trained heads.

        Args:
            model: A trained or imported skeleton network without heads. It is not modified.
            data: The data set on whose training split the heads are sampled.
            checkpoint_path: The file in which progress is saved, and from which it is resumed.

        Raises:
            FeintError: If `model` is not such a network, or the training split is unlabeled or does not match it.
        """
        original = model.original if isinstance(model, PipelineClassifier) else model
        if not isinstance(original.module, SkeletonNetwork):
            raise FeintError(
                "BEAT takes a registered skeleton network that has no heads yet, such as one from feint.train."
            )
        trainer = EnergyHeadSampler(self, optimize_for_inference(model), len(check_training_data(model, data.train)))
        schedule = self.model_dump(include={"epochs", "batch_size", "seed"})
        run_epochs(trainer, data.train, **schedule, label="Training BEAT's heads", checkpoint_path=checkpoint_path)
        network = copy.deepcopy(original.module).cpu()
        ensemble = HeadEnsemble(network, trainer.head_config, trainer.weights.detach().cpu())
        metadata = model.metadata | {"heads": trainer.head_config.model_dump(), "defense": {"beat": self.model_dump()}}
        if isinstance(model, PipelineClassifier):
            data = map_inputs(data, model.transform.domain, model.transform.prepare_like_readers, model.cache_key)
        metadata["training_sample_keys"] = sorted(
            {*metadata.get("training_sample_keys", ()), *list_training_sample_keys(data)}
        )
        defended = Classifier(ensemble.eval(), original.domain, metadata=metadata)
        return model.with_original(defended) if isinstance(model, PipelineClassifier) else defended


class EnergyHeadSampler(HeadSampler):
    """Samples heads under BEAT's loss on clean clips, negative samples and adversarial neighbors."""

    def __init__(self, defense: BEAT, model: InferenceModel, sample_count: int) -> None:
        head_config = HeadConfig.from_class_count(model.classifier.class_count)
        start = head_config.sample_initial_weights(
            defense.heads, model.predict_stream_logits(model.domain.get_input_statistics()[0]).shape[1], defense.seed
        )
        step_count = defense.epochs * count_steps_per_epoch(sample_count, defense.batch_size)
        super().__init__(
            head_config, start.to(model.device), PosteriorConfig(radius=0), sample_count, step_count, step_size=5e-3
        )
        self.defense, self.model, self.domain = defense, model, require_skeleton_domain(model.domain, "BEAT")

    def step(self, x: Tensor, y: Tensor, rng: PerSampleRNG, epoch: float) -> Tensor:
        mask = self.domain.get_perturbation_mask(x)

        def compute_negative_energy(logits: Tensor, sample: Tensor, rows: slice) -> Tensor:
            return logits.logsumexp(1)

        def compute_log_likelihood(logits: Tensor, sample: Tensor, rows: slice) -> Tensor:
            cross_entropy = attack_cross_entropy(logits, Criterion(y[rows]))
            return -(cross_entropy + DISTANCE_WEIGHT * self.compute_distance(x[rows], sample)) / len(x)

        negative = self.run_langevin_dynamics(
            rng.sample_uniform(-1, 1, *x.shape[1:]) * mask, compute_negative_energy, mask, rng
        )
        start = x + NEIGHBOR_RADIUS * rng.sample_uniform(-1, 1, *x.shape[1:]) * mask
        neighbor = self.run_langevin_dynamics(start, compute_log_likelihood, mask, rng)
        return super().step(
            torch.stack([self.model.predict_stream_logits(z) for z in (x, negative, neighbor)]), y, rng, epoch
        )

    def compute_losses(self, weights: Tensor, logits: Tensor, y: Tensor) -> Tensor:
        """Return each head's loss, without the paper's distance term, which does not depend on the heads."""
        clean, negative, neighbor = logits
        energy_gap = (
            self.head_config.apply_heads(weights, negative) - self.head_config.apply_heads(weights, clean)
        ).mean((-2, -1))
        neighbor_loss = super().compute_losses(weights, neighbor, y)
        return (
            super().compute_losses(weights, clean, y)
            + self.defense.energy * energy_gap
            + self.defense.neighbours * neighbor_loss
        )

    def run_langevin_dynamics(
        self, x: Tensor, objective: Callable[[Tensor, Tensor, slice], Tensor], mask: Tensor, rng: PerSampleRNG
    ) -> Tensor:
        """Take noisy ascent steps from `x`, within `mask`, on `objective(logits, inputs, rows)` of the summed heads."""
        forward = self.model.bind_mask(mask)

        def compute_gradient(rows: slice) -> Tensor:
            chunk = x[rows].detach().requires_grad_()
            logits = self.head_config.apply_heads(self.weights.detach(), forward(chunk)).sum((0, 1))
            return compute_input_gradient(objective(logits, chunk, rows), chunk)

        for _ in range(self.defense.steps):
            noise = math.sqrt(2 * LANGEVIN_STEP) * LANGEVIN_NOISE * rng.sample_normal(*x.shape[1:])
            x = x + (LANGEVIN_STEP * torch.cat(self.model.map_chunks(compute_gradient, len(x))) + noise) * mask
        return x

    def compute_distance(self, clean: Tensor, x: Tensor) -> Tensor:
        """Return each clip's squared change in bone lengths and in the first three time derivatives, of shape (N,)."""
        lengths = [
            compute_bone_lengths(self.domain.to_joint_positions(clip), self.domain.layout) for clip in (clean, x)
        ]
        errors = [
            (lengths[0] - lengths[1]).square(),
            *(compute_time_difference(x - clean, n).square() for n in (1, 2, 3)),
        ]
        return torch.stack([error.flatten(1).mean(1) for error in errors if error.numel()]).sum(0)
