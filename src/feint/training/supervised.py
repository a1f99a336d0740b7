"""Supervised training of a skeleton network."""

from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from feint import registry
from feint.core.dataset import Dataset
from feint.core.tensor_ops import gather_class_scores
from feint.models.classifier import Classifier
from feint.models.hooks import attach_forward_hooks
from feint.models.inference import optimize_for_inference
from feint.runtime.device import autocast, get_compute_dtype, get_default_device
from feint.runtime.rng import PerSampleRNG, fork_seeded_rng
from feint.skeleton.domain import require_skeleton_domain
from feint.skeleton.networks.adapter import unwrap_backbone
from feint.skeleton.networks.config import NetworkConfig
from feint.skeleton.networks.spec import load_network_spec
from feint.training import distributed
from feint.training.loop import Trainer, list_training_sample_keys, run_epochs
from feint.training.presets import TrainingConfig

Penalty = Callable[["SupervisedTrainer", Tensor, Tensor, PerSampleRNG], Tensor]
"""A scalar loss term, from the trainer, a batch of clips, their logits (N, streams, classes) and their RNG."""


class SupervisedTrainer(Trainer):
    """Minimizes one cross-entropy per stream, so that two streams train independently on the same batches.

    Args:
        network_config: The network to build.
        data: Provides the domain, the number of training clips and the validation split.
        training_config: The training options.
        penalty: A term to add to the loss.

    Attributes:
        model: The classifier that is being trained.
        preset: The resolved hyperparameters.
        precision: The `precision` option.
    """

    is_data_parallel = True

    def __init__(
        self,
        network_config: NetworkConfig,
        data: Dataset,
        training_config: TrainingConfig,
        penalty: Penalty | None = None,
    ) -> None:
        name, spec = network_config.network, load_network_spec(network_config.network)
        domain = require_skeleton_domain(data.domain, f"Training {name}")
        self.network = network_config.build(domain, training_config.seed)
        self.model = Classifier(self.network, domain, metadata={"source": network_config.model_dump()})
        self.preset = training_config.resolve_preset(name, len(data.train))
        self.validation, self.penalty, self.precision = data.validation, penalty, training_config.precision
        build_loss, backbones = spec.build_auxiliary_loss, list(map(unwrap_backbone, self.network.backbones))
        with fork_seeded_rng(training_config.seed, "refinement"):
            self.auxiliary_losses = [build_loss(self.network.backbone_config) for _ in backbones] if build_loss else []
        self.feature_layers = [
            [backbones[stream].get_submodule(layer_name) for layer_name in auxiliary_loss.layer_names]
            for stream, auxiliary_loss in enumerate(self.auxiliary_losses)
        ]
        self.state = nn.ModuleList([self.network, nn.ModuleList(self.auxiliary_losses)]).to(get_default_device())
        for module in self.state.modules():
            if isinstance(module, nn.Conv2d):
                module.weight.data = module.weight.contiguous(memory_format=torch.channels_last)
            if isinstance(module, nn.Dropout) and not self.preset.uses_dropout:
                module.p = 0.0
        self.optimizer = self.preset.make_optimizer(self.state)
        self.unfreeze_epochs = {
            parameter: fraction * self.preset.epochs
            for key, parameter in self.network.named_parameters()
            for suffix, fraction in spec.freeze_fractions.items()
            if key.endswith(suffix)
        }
        is_plugin = registry.NETWORKS[name].distribution is not None
        self.parallel_loss = distributed.parallelize_loss(self.state, may_skip_parameters=is_plugin)

    def compute_logits(self, x: Tensor) -> Tensor:
        """Run the network in the training precision, and return logits of shape (N, streams, classes)."""
        with autocast(x.device, get_compute_dtype(x.device, self.precision)):
            return self.network.forward_streams(x)

    def compute_loss(self, x: Tensor, y: Tensor, rng: PerSampleRNG) -> Tensor:
        """Return the sum of the streams' cross-entropies, their auxiliary losses and the penalty."""
        outputs: dict[nn.Module, Tensor] = {}
        hooked_layers = [layer for layers in self.feature_layers for layer in layers]
        with attach_forward_hooks(hooked_layers, lambda layer, _, output: outputs.update({layer: output})):
            logits = self.compute_logits(x)
        labels = y[:, None].expand(-1, logits.shape[1])
        loss = F.cross_entropy(logits.mT, labels, label_smoothing=self.preset.label_smoothing) * logits.shape[1]
        for stream, auxiliary_loss in enumerate(self.auxiliary_losses):
            features = [outputs[layer] for layer in self.feature_layers[stream]]
            loss = loss + auxiliary_loss(features, logits[:, stream], y)
        return loss if self.penalty is None else loss + self.penalty(self, x, logits, rng)

    def step(self, x: Tensor, y: Tensor, rng: PerSampleRNG, epoch: float) -> Tensor:
        self.optimizer.zero_grad()
        x = self.model.domain.augment_inputs(x, rng) if self.preset.uses_augmentation else x
        loss = self.parallel_loss(lambda: self.compute_loss(x, y, rng))
        loss.backward()
        # DistributedDataParallel fixes the set of trainable parameters, so `requires_grad` cannot be toggled.
        for parameter, unfreeze_epoch in self.unfreeze_epochs.items():
            if epoch < unfreeze_epoch:
                parameter.grad = None
        self.optimizer.param_groups[0]["lr"] = self.preset.compute_learning_rate(epoch)
        self.optimizer.step()
        return loss.detach()

    def compute_validation_scores(self) -> dict[str, float]:
        """Rank epochs by the mean probability of the correct class, which is less noisy than accuracy on few clips."""
        if not len(self.validation):
            return {}
        inference_model = optimize_for_inference(self.model, precision=self.precision)
        logits, y = self.validation.map_batches(inference_model.predict_logits, 256), self.validation.y
        return {
            "validation_confidence": float(gather_class_scores(logits.softmax(1), y).mean()),
            "validation_accuracy": float((logits.argmax(1) == y).float().mean()),
        }


def train_network(
    network_config: NetworkConfig,
    data: Dataset,
    training_config: TrainingConfig,
    penalty: Penalty | None = None,
    checkpoint_path: Path | None = None,
) -> Classifier:
    """Train a network from scratch, and return it at its best epoch, on the CPU and in evaluation mode.

    Args:
        network_config: The network to build.
        data: The training and validation splits.
        training_config: The training options.
        penalty: A term to add to the loss.
        checkpoint_path: The file in which progress is saved, and from which it is resumed.
    """
    trainer = SupervisedTrainer(network_config, data, training_config, penalty)
    scores = run_epochs(
        trainer,
        data.train,
        epochs=trainer.preset.epochs,
        batch_size=trainer.preset.batch_size,
        seed=training_config.seed,
        label=f"Training {network_config.network}",
        checkpoint_path=checkpoint_path,
    )
    trainer.model.metadata |= scores | {"training": training_config.model_dump(), "class_names": list(data.class_names)}
    trainer.model.metadata["training_sample_keys"] = list_training_sample_keys(data)
    return trainer.model.cpu().eval()
