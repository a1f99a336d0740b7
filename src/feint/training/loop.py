"""The training loop of networks, fine-tuning, defenses and heads."""

import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from feint.core.dataset import Dataset, Split
from feint.errors import FeintError
from feint.progress import track_progress
from feint.runtime.device import disable_tf32
from feint.runtime.rng import PerSampleRNG, derive_seed, fork_seeded_rng, hash_samples
from feint.storage.checkpoint import Checkpoint, restore_optimizer
from feint.training import distributed


class Trainer(ABC):
    """The optimization that `run_epochs` drives. `state` holds every tensor that changes, except the optimizer's."""

    state: nn.Module
    optimizer: torch.optim.Optimizer
    is_data_parallel = False
    """Whether, under torchrun, each process takes its own shard of every batch."""

    @abstractmethod
    def step(self, x: Tensor, y: Tensor, rng: PerSampleRNG, epoch: float) -> Tensor:
        """Take one optimizer step on a batch at the fractional, zero-based `epoch`, and return the detached loss."""

    def compute_validation_scores(self) -> dict[str, float]:
        """Return named validation scores. The epoch with the highest first score is selected."""
        return {}


def run_epochs(
    trainer: Trainer,
    data: Split,
    *,
    epochs: int,
    batch_size: int,
    seed: int,
    label: str,
    checkpoint_path: Path | None = None,
) -> dict[str, float]:
    """Train, restore the state of the best epoch, and return that epoch's validation scores.

    Args:
        trainer: Takes the optimizer steps.
        data: The labeled training samples.
        epochs: The number of epochs.
        batch_size: The number of samples per step, over all processes.
        seed: The seed of the batch order and of all randomness in a step.
        label: The name of the run in the progress bar and in error messages.
        checkpoint_path: The file in which progress is saved, and from which it is resumed.

    Raises:
        FeintError: If `data` has no labeled samples, or the loss is not finite.
    """
    if not len(data) or not data.is_labeled:
        raise FeintError(f"{label} needs labeled training data, and the training split has no labeled samples.")
    device = next(trainer.state.parameters()).device
    rank, world_size = distributed.get_rank_and_world_size() if trainer.is_data_parallel else (0, 1)
    checkpoint = Checkpoint(checkpoint_path)
    progress: dict[str, Any] = {"done": 0, "scores": {}, "best": None}
    if saved_state := checkpoint.load_state():
        trainer.state.load_state_dict(saved_state.pop("state"))
        restore_optimizer(trainer.optimizer, saved_state.pop("optimiser"))
        progress = saved_state
    step_count = count_steps_per_epoch(len(data), batch_size)
    global_batch_size, status = min(batch_size, len(data)), ""
    with track_progress(label, epochs) as update_progress, disable_tf32():
        for epoch in range(progress["done"], epochs):
            shard = data.shuffled(seed, "epoch", epoch)[: step_count * global_batch_size][rank::world_size]
            local_batch_size, losses = math.ceil(global_batch_size / world_size), []
            # Every process must take the same number of steps.
            shard = shard[: step_count * global_batch_size // world_size]
            with fork_seeded_rng(seed, epoch, rank):
                for index, (x, y) in enumerate(shard.batches(local_batch_size)):
                    rows = shard.rows[index * local_batch_size :][:local_batch_size].tolist()
                    rng = PerSampleRNG(derive_seed(seed, epoch), rows, device)
                    position = epoch + index * local_batch_size / len(shard)
                    batch = x.to(device, non_blocking=True), y.to(device, non_blocking=True)
                    losses.append(trainer.step(*batch, rng, position))
                    update_progress(position, status)
            if not math.isfinite(loss := float(torch.stack(losses).mean())):
                raise FeintError(f"{label} diverged in epoch {epoch + 1}: the loss is {loss}. Lower the learning rate.")
            scores = trainer.compute_validation_scores()
            if scores and (
                progress["best"] is None or next(iter(scores.values())) >= next(iter(progress["scores"].values()))
            ):
                progress["best"] = {name: tensor.clone() for name, tensor in trainer.state.state_dict().items()}
                progress["scores"] = scores | {"epoch": epoch + 1}
            status = f"loss {loss:.3f}" + (f", validation {scores['validation_accuracy']:.1%}" if scores else "")
            progress["done"] = epoch + 1
            if checkpoint.is_due and rank == 0:
                checkpoint.save(
                    progress | {"state": trainer.state.state_dict(), "optimiser": trainer.optimizer.state_dict()}
                )
    if progress["best"] is not None:
        trainer.state.load_state_dict(progress["best"])
    return progress["scores"]


def count_steps_per_epoch(sample_count: int, batch_size: int) -> int:
    """Count the full batches, at least 1. A last partial batch is dropped, since it distorts batch norm statistics."""
    return max(sample_count // batch_size, 1)


def list_training_sample_keys(data: Dataset) -> list[int]:
    """Hash the training and validation samples, so that evaluation can exclude them."""
    splits = data.train, data.validation
    return sorted({key for split in splits for x, _ in split.batches(64) for key in hash_samples(x)})
