"""BA's post-training: fine-tuning all of a surrogate's weights with the dual step, and tracking their moments."""

import copy

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

import feint
from feint.bayesian.posterior import check_training_data
from feint.bayesian.swag import RunningMoments, compute_dual_gradient
from feint.config import Config
from feint.core.dataset import Split
from feint.models.classifier import Classifier
from feint.runtime.device import Precision, autocast, get_compute_dtype, get_default_device
from feint.runtime.rng import PerSampleRNG, fork_seeded_rng
from feint.storage.artifact import Artifact, load_or_compute
from feint.storage.cache import get_cache_directory
from feint.storage.checkpoint import Checkpoint
from feint.storage.hashing import hash_json
from feint.storage.tensors import add_prefix, select_prefix
from feint.training.loop import Trainer, count_steps_per_epoch, run_epochs

VERSION = 1  # increment whenever the same options would give different weights


class FineTuningConfig(Config):
    """The options of BA's fine-tuning."""

    epochs: int = Field(default=20, ge=1)
    """The number of fine-tuning epochs."""
    rate: float = Field(default=0.01, gt=0)
    """The learning rate of SGD during fine-tuning."""
    radius: float = Field(default=0.1, ge=0)
    """The L2 radius of the worst-case weight perturbation in each fine-tuning step; 0 disables it."""
    batch_size: int = Field(default=64, ge=2)
    """The number of samples per fine-tuning step."""
    precision: Precision = "auto"
    """`auto` uses bfloat16 autocast on devices that support it; `float32` disables autocast."""
    seed: int = 0
    """The seed of all random sampling."""


class DualFineTuner(Trainer):
    """SGD on the gradient at the worst-case nearby weights, with running moments of the iterates."""

    def __init__(self, module: nn.Module, config: FineTuningConfig, step_count: int) -> None:
        self.module, self.config = module, config
        self.moments = RunningMoments(flatten_weights(module), step_count)
        self.state = nn.ModuleList([module, self.moments])
        self.optimizer = torch.optim.SGD(module.parameters(), config.rate, momentum=0.9, weight_decay=5e-4)

    def step(self, x: Tensor, y: Tensor, rng: PerSampleRNG, epoch: float) -> Tensor:
        parameters, losses = list(self.module.parameters()), []

        def compute_gradient(weights: Tensor) -> Tensor:
            set_weights(self.module, weights)
            # Both passes get the same dropout, or their difference would be mostly noise.
            with (
                fork_seeded_rng(rng.seed, epoch),
                autocast(x.device, get_compute_dtype(x.device, self.config.precision)),
            ):
                losses.append(F.cross_entropy(self.module(x).float(), y))
            return torch.cat([g.flatten() for g in torch.autograd.grad(losses[-1], parameters, materialize_grads=True)])

        weights = flatten_weights(self.module)
        gradient = compute_dual_gradient(compute_gradient, weights, self.config.radius)
        set_weights(self.module, weights)
        for parameter, chunk in zip(parameters, gradient.split([p.numel() for p in parameters]), strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(chunk.view(parameter.shape))
        self.optimizer.step()
        self.moments.update_moments(flatten_weights(self.module))
        return losses[0].detach()


def fine_tune(model: Classifier, data: Split, config: FineTuningConfig) -> tuple[nn.Module, Tensor]:
    """Fine-tune a copy of `model.module` on `data`, or load the result from the cache.

    Returns:
        The copy at its mean weights, and each weight's standard deviation in the order of `flatten_weights`.
    """
    data_key = check_training_data(model, data).fingerprint
    key = hash_json(feint.__version__, VERSION, model.cache_key, data_key, config.model_dump())
    cache_path = get_cache_directory("fine-tuned") / f"{key}.safetensors"
    checkpoint_path = cache_path.with_suffix(".partial")
    module = copy.deepcopy(model.module).to(get_default_device())

    def compute_artifact() -> Artifact:
        step_count = config.epochs * count_steps_per_epoch(len(data), config.batch_size)
        tuner = DualFineTuner(module.train().requires_grad_(), config, step_count)
        schedule = config.model_dump(include={"epochs", "batch_size", "seed"})
        run_epochs(tuner, data, **schedule, label="Fine-tuning", checkpoint_path=checkpoint_path)
        set_weights(module, tuner.moments.mean)
        with fork_seeded_rng(config.seed, "norms"):
            batches = data.shuffled(config.seed, "norms").batches(config.batch_size)
            torch.optim.swa_utils.update_bn((x for x, _ in batches if len(x) > 1), module, get_default_device())
        return Artifact(
            "fine-tuned", add_prefix("mean.", module.state_dict()) | {"deviation": tuner.moments.deviation}, {}
        )

    tensors = load_or_compute(cache_path, "fine-tuned", compute_artifact).tensors
    Checkpoint(checkpoint_path).delete_file()
    module.load_state_dict(select_prefix("mean.", tensors))
    module.zero_grad()
    return module.eval().requires_grad_(False), tensors["deviation"].to(get_default_device())


def flatten_weights(module: nn.Module) -> Tensor:
    """Concatenate the parameters of `module` into one detached vector."""
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])


@torch.no_grad()
def set_weights(module: nn.Module, weights: Tensor) -> None:
    """Copy a vector from `flatten_weights` into the parameters of `module`, preserving their memory formats."""
    parameters = list(module.parameters())
    for parameter, chunk in zip(parameters, weights.split([p.numel() for p in parameters]), strict=True):
        parameter.copy_(chunk.view(parameter.shape))
