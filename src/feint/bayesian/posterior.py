"""TASAR's post-training: heads sampled from their posterior, then smoothed by the dual step."""

import itertools
from dataclasses import dataclass
from typing import Self

import torch
from pydantic import Field
from torch import Tensor, nn

import feint
from feint.bayesian.sgahmc import SGAHMC
from feint.bayesian.swag import RunningMoments, compute_dual_gradient
from feint.config import Config
from feint.core.criterion import Criterion
from feint.core.dataset import Split
from feint.core.tensor_ops import gather_class_scores
from feint.errors import FeintError
from feint.models.heads import HeadConfig, get_epoch_count
from feint.models.inference import InferenceModel, Model, get_classifier, optimize_for_inference
from feint.progress import track_progress
from feint.runtime.rng import PerSampleRNG, derive_seed
from feint.storage.artifact import Artifact, load_or_compute
from feint.storage.cache import get_cache_directory
from feint.storage.hashing import hash_json
from feint.training.loop import Trainer, count_steps_per_epoch, run_epochs

VERSION = 1  # increment whenever the same options would give different heads
BATCH_SIZE = 32
MIN_EPOCH_COUNT = 5
MIN_STEP_COUNT = 400


class PosteriorConfig(Config):
    """The posterior is exp(-(N * mean cross-entropy + |weights|^2 / (2 prior^2)) / temperature)."""

    heads: int = Field(default=3, ge=1, le=100)
    """K: the number of Bayesian heads."""
    prior: float = Field(default=0.3, gt=0)
    """The standard deviation of the Gaussian prior on the heads' weights."""
    temperature: float = Field(default=0.1, gt=0)
    """The temperature of the posterior; lower values concentrate it."""
    radius: float = Field(default=1.0, ge=0)
    """Lambda: the L2 radius of the worst-case weight perturbation in the dual step; 0 disables it."""
    seed: int = 0
    """The seed of all random sampling."""


@dataclass(frozen=True)
class Posterior:
    """A posterior over heads. Each tensor has the shape (heads, streams, weights)."""

    head_config: HeadConfig
    """The heads' architecture."""
    sampled: Tensor
    """The heads after stage 1."""
    mean: Tensor
    """The mean of the heads during stage 2."""
    deviation: Tensor
    """Their standard deviation during stage 2."""

    @classmethod
    def from_imported_heads(cls, model: Model) -> Self | None:
        """Return the heads that were imported with `model`, or None."""
        extras, classes = get_classifier(model).extras, get_classifier(model).class_count
        return cls(HeadConfig(classes=classes, hidden=classes, form="release"), **extras) if extras else None


class HeadSampler(Trainer):
    """Samples all heads at once. Their losses add, so each head's gradient is its own."""

    def __init__(
        self,
        head_config: HeadConfig,
        initial_weights: Tensor,
        config: PosteriorConfig,
        sample_count: int,
        step_count: int,
        step_size: float = 1e-2,
    ) -> None:
        self.head_config, self.config, self.sample_count = head_config, config, sample_count
        self.weights, self.moments = nn.Parameter(initial_weights.clone()), RunningMoments(initial_weights, step_count)
        self.state = nn.ModuleList([nn.ParameterList([self.weights]), self.moments])
        self.optimizer = SGAHMC(self.weights, step_size, damping=0.1, burn_in=max(step_count // 4, 1))

    def compute_losses(self, weights: Tensor, logits: Tensor, y: Tensor) -> Tensor:
        """Return the mean cross-entropy of each head of each stream."""
        return -gather_class_scores(self.head_config.apply_heads(weights, logits).log_softmax(-1), y).mean(-1)

    def step(self, x: Tensor, y: Tensor, rng: PerSampleRNG, epoch: float) -> Tensor:
        losses: list[Tensor] = []

        def compute_gradient(weights: Tensor) -> Tensor:
            weights = weights.detach().requires_grad_()
            losses.append(self.compute_losses(weights, x, y))
            return torch.autograd.grad(losses[-1].sum(), weights)[0]

        likelihood = self.sample_count * compute_dual_gradient(compute_gradient, self.weights, self.config.radius)
        self.weights.grad = (likelihood + self.weights.detach() / self.config.prior**2) / self.config.temperature
        self.optimizer.step()
        self.moments.update_moments(self.weights)
        return losses[0].detach().mean()


def fit_posterior(model: Model, data: Split, config: PosteriorConfig) -> Posterior:
    """Sample heads for `model` on the labeled `data`, or load them from the cache."""
    classifier = get_classifier(model)
    head_config = HeadConfig.from_class_count(classifier.class_count)
    data_key = check_training_data(model, data).fingerprint
    key = hash_json(feint.__version__, VERSION, classifier.cache_key, data_key, config.model_dump())

    def compute_artifact() -> Artifact:
        logits = Split.of(compute_stream_logits(optimize_for_inference(model, data[:2].x), data), data.y)
        return Artifact("heads", sample_heads(head_config, logits, config), {})

    return Posterior(
        head_config,
        **load_or_compute(get_cache_directory("heads") / f"{key}.safetensors", "heads", compute_artifact).tensors,
    )


def sample_heads(head_config: HeadConfig, logits: Split, config: PosteriorConfig) -> dict[str, Tensor]:
    """Run both stages on precomputed logits of shape (N, streams, classes); return the tensors of a `Posterior`."""
    steps_per_epoch = count_steps_per_epoch(len(logits), BATCH_SIZE)
    epochs = get_epoch_count(MIN_STEP_COUNT, MIN_EPOCH_COUNT, steps_per_epoch)
    stages = [head_config.sample_initial_weights(config.heads, logits[:1].x.shape[1], config.seed)]
    for stage in (config.replace(radius=0), config):
        sampler = HeadSampler(head_config, stages[-1], stage, len(logits), epochs * steps_per_epoch)
        seed = derive_seed(config.seed, len(stages))
        run_epochs(sampler, logits, epochs=epochs, batch_size=BATCH_SIZE, seed=seed, label="Sampling heads")
        stages.append(sampler.weights.detach())
    return {"sampled": stages[1], "mean": sampler.moments.mean, "deviation": sampler.moments.deviation}


def compute_stream_logits(model: InferenceModel, data: Split) -> Tensor:
    """Return the logits of all of `data`, of shape (N, streams, classes), and report progress."""
    offsets = itertools.count(0, 64)
    with track_progress("Computing logits", len(data)) as update_progress:

        def predict_batch(x: Tensor) -> Tensor:
            update_progress(next(offsets))
            return model.predict_stream_logits(x)

        return data.map_batches(predict_batch, 64)


def check_training_data(model: Model, data: Split) -> Split:
    """Return `data` if `model` can be post-trained on it.

    Raises:
        FeintError: If it is not a labeled split, or its inputs or labels do not match the model.
    """
    if not isinstance(data, Split) or not len(data) or not data.is_labeled:
        raise FeintError("Post-training needs labeled training data: `data.train`, or `feint.Split.of(x, y)`.")
    model.domain.check_inputs(data[:2].x)
    Criterion.from_labels(data.y, None, get_classifier(model).class_count)
    return data
