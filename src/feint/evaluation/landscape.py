"""Filter-normalized loss surfaces (Li, Xu, Taylor, Studer and Goldstein, NeurIPS 2018)."""

import copy
import math
from itertools import product
from pathlib import Path
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from feint.bayesian.finetuning import flatten_weights, set_weights
from feint.bayesian.posterior import Posterior, PosteriorConfig, check_training_data, fit_posterior
from feint.config import Config
from feint.core.dataset import Split
from feint.core.tensor_ops import gather_class_scores
from feint.models.classifier import Classifier
from feint.models.fusion import WEIGHT_LAYER_TYPES
from feint.models.heads import HeadConfig
from feint.models.inference import optimize_for_inference
from feint.progress import track_progress
from feint.runtime.device import Precision
from feint.runtime.rng import make_generator
from feint.storage.checkpoint import Checkpoint

Variant = Literal["plain", "heads", "dual"]
RING_POINT_COUNT = 8  # points at which sharpness is measured


class Landscape(Config):
    """The mean cross-entropy on a plane of weights through the trained ones."""

    display_name = "landscape"

    variants: tuple[Variant, ...] = Field(default=("plain", "heads", "dual"), min_length=1)
    """The model alone, with TASAR's sampled heads, and with its dual-trained heads."""
    move: Literal["backbone", "heads", "both"] = "both"
    """Which weights vary."""
    grid: int = Field(default=21, ge=3, le=201)
    """The number of points along each axis."""
    span: float = Field(default=1.0, gt=0)
    """Each axis runs from `-span` to `span`, in units of the filters' norms."""
    radius: float = Field(default=0.25, gt=0)
    """Sharpness is the mean increase of the loss at 8 points this far from the center."""
    samples: int = Field(default=512, ge=1)
    """The number of training samples to average over."""
    precision: Precision = "auto"
    """`auto` uses bfloat16 where the hardware has it."""
    seed: int = 0
    """Seeds the samples, the directions and the heads."""

    def measure_losses(self, model: Classifier, data: Split, resume: Path | None = None) -> dict[str, Tensor]:
        """Evaluate the loss on the grid.

        Args:
            model: The model, which is not modified.
            data: Labeled training samples.
            resume: A checkpoint file, to which progress is saved and from which it continues.

        Returns:
            `axis` (grid,), `losses` (variants, grid, grid) and `sharpness` (variants,).
        """
        samples = check_training_data(model, data).sample(self.samples, self.seed)
        x, y = samples.x, samples.y
        inference_model, module = optimize_for_inference(model, x, self.precision), copy.deepcopy(model.module)
        center, generator = flatten_weights(module), make_generator(self.seed, "directions")
        directions = [sample_filter_direction(module, generator) for _ in range(2)]
        heads = self._prepare_heads(model, data, generator)
        center_logits = inference_model.predict_stream_logits(x)

        def compute_losses(a: float, b: float) -> Tensor:
            logits = center_logits
            if self.move != "heads":
                set_weights(module, center + a * directions[0] + b * directions[1])
                logits = inference_model.with_weights(module).predict_stream_logits(x)
            outputs = {"plain": logits.sum(1)}
            for variant, (head_config, weights, first, second) in heads.items():
                shift = 0 if self.move == "backbone" else a * first + b * second
                outputs[variant] = head_config.apply_heads(weights + shift, logits).sum(1)
            return torch.stack(
                [-gather_class_scores(outputs[variant].log_softmax(-1), y).mean() for variant in self.variants]
            )

        axis, angles = (
            torch.linspace(-self.span, self.span, self.grid),
            [2 * math.pi * i / RING_POINT_COUNT for i in range(RING_POINT_COUNT)],
        )
        points = [(0.0, 0.0), *((self.radius * math.cos(t), self.radius * math.sin(t)) for t in angles)]
        points += product(axis.tolist(), repeat=2)
        checkpoint = Checkpoint(resume)
        done: list[Tensor] = (checkpoint.load_state() or {"done": []})["done"]
        with track_progress("Landscape", len(points)) as update:
            for point in points[len(done) :]:
                done.append(compute_losses(*point))
                update(len(done))
                if checkpoint.is_due:
                    checkpoint.save({"done": done})
        center_losses, ring, surface = torch.stack(done, 1).split([1, RING_POINT_COUNT, self.grid**2], dim=1)
        return {
            "axis": axis,
            "losses": surface.unflatten(1, (self.grid, -1)),
            "sharpness": (ring - center_losses).mean(1),
        }

    def _prepare_heads(
        self, model: Classifier, data: Split, generator: torch.Generator
    ) -> dict[str, tuple[HeadConfig, Tensor, Tensor, Tensor]]:
        """Return each variant's heads with two directions for them; both variants get the same noise."""
        if self.variants == ("plain",):
            return {}
        posterior = Posterior.from_imported_heads(model) or fit_posterior(model, data, PosteriorConfig(seed=self.seed))
        head_config, noises = posterior.head_config, torch.randn(2, *posterior.mean.shape, generator=generator)

        def make_direction(noise: Tensor, weights: Tensor) -> Tensor:
            parts = zip(
                noise.split(head_config.sizes, -1),
                weights.split(head_config.sizes, -1),
                (head_config.classes, 0, head_config.hidden, 0),
                strict=True,
            )
            return torch.cat([_match_row_norms(n, w, row) if row else torch.zeros_like(w) for n, w, row in parts], -1)

        variants = {"heads": posterior.sampled, "dual": posterior.mean}
        return {
            name: (head_config, w, make_direction(noises[0], w), make_direction(noises[1], w))
            for name, w in variants.items()
        }


def sample_filter_direction(module: nn.Module, generator: torch.Generator) -> Tensor:
    """Sample a direction in which each filter has the trained one's norm. It is zero for biases, norms and graphs."""
    filters = {part.weight for part in module.modules() if isinstance(part, WEIGHT_LAYER_TYPES)}
    parts = []
    for parameter in module.parameters():
        weights = parameter.detach().flatten()
        noise = torch.randn(len(weights), generator=generator).to(weights)
        parts.append(
            _match_row_norms(noise, weights, parameter[0].numel())
            if parameter in filters
            else torch.zeros_like(weights)
        )
    return torch.cat(parts)


def _match_row_norms(noise: Tensor, weights: Tensor, row_length: int) -> Tensor:
    noise, weights = noise.unflatten(-1, (-1, row_length)), weights.unflatten(-1, (-1, row_length))
    return (noise * weights.norm(dim=-1, keepdim=True) / noise.norm(dim=-1, keepdim=True)).flatten(-2)
