"""The state of one batch under an iterative attack, and the components of its step.

Shapes: N is the number of samples, and `*shape` is the shape of one input.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import torch
from torch import Tensor

from feint.attacks.components import Component, identity, sum_streams
from feint.core.budget import Budget
from feint.core.criterion import Criterion, predict_classes
from feint.core.domain import Domain
from feint.core.losses import attack_cross_entropy
from feint.core.tensor_ops import normalize_mean_abs, reshape_per_sample
from feint.errors import FeintError
from feint.models.features import extract_features, find_feature_layers
from feint.models.inference import InferenceModel, compute_input_gradient
from feint.runtime.rng import PerSampleRNG, hash_samples

StepRule = Literal["sign", "n1", "raw"]
EarlyStop = Literal["never", "sample", "batch"]


@dataclass(frozen=True)
class Recipe:
    """The components of one attack step, in the order in which they run. The defaults give I-FGSM.

    `transform`, `estimate`, `filter` and `update` receive the entire batch. `readout`, `loss` and `stop_readout` may
    receive a subset of it, so their N can be smaller than `len(run.x)`.
    """

    transform: Component = identity
    """Maps the (N, *shape) perturbed inputs to the (N, *shape) model inputs. Must be differentiable."""
    readout: Component = sum_streams
    """Maps (N, streams, classes) logits to the (N, classes) or (..., N, classes) logits that `loss` receives.

    The stream axis holds the streams of all surrogates, scaled so that its sum is the mean of their logits.
    """
    loss: Callable[[Tensor, Criterion], Tensor] = attack_cross_entropy
    """Maps the output of `readout`, and the criterion of the same N samples, to the values to maximize.

    It must return one value per sample, with shape (N,) or (..., N). Leading axes are averaged.
    """
    estimate: Component | None = None
    """Maps the (N, *shape) perturbed inputs to an (N, *shape) gradient, using `Run.gradient` or `Run.gradient_of`.

    None calls `Run.gradient` once.
    """
    filter: Component = identity
    """Maps the (N, *shape) gradient to an (N, *shape) ascent direction."""
    update: Callable[[Tensor, Tensor], Tensor] | None = None
    """Maps the perturbed inputs and the direction, both (N, *shape), to the next inputs, which are then projected.

    None uses `Run.apply_step_rule`.
    """
    stop_readout: Component = sum_streams
    """Maps (N, streams, classes) logits to the (N, classes) logits that early stopping tests."""


class RecipeProvider(Protocol):
    """The options and hooks that a `Run` reads from its attack. `IterativeAttack` implements and documents them."""

    @property
    def seed(self) -> int: ...

    @property
    def steps(self) -> int: ...

    @property
    def step_size(self) -> float: ...

    @property
    def rule(self) -> StepRule: ...

    @property
    def early_stop(self) -> EarlyStop: ...

    def get_perturbation_mask(self, domain: Domain, x: Tensor) -> Tensor: ...

    def recipe(self, run: "Run") -> Recipe: ...


class Run:
    """The state of one batch under attack, which `IterativeAttack.recipe` receives. Its tensors are on one device.

    Args:
        attack: Supplies the options and the recipe.
        models: The surrogates. The batch is moved to the device of the first.
        clean: The (N, *shape) clean inputs.
        criterion: The success criterion of the N samples.
        budget: The bound on each sample's perturbation.
        float32_models: The same surrogates in float32, which confirm an early stop. Required for early stopping.
    """

    attack: RecipeProvider
    """The attack that this run executes."""
    models: list[InferenceModel]
    """The surrogates. Each maps (N, *shape) inputs to (N, classes) logits, and its weights have no gradient."""
    domain: Domain
    """The input domain of the first surrogate, which provides bounds, random transforms and gradient filters."""
    budget: Budget
    """The bound on each sample's perturbation."""
    criterion: Criterion
    """The label or target class of each sample."""
    clean: Tensor
    """The (N, *shape) clean inputs. Do not modify them in place."""
    x: Tensor
    """The (N, *shape) perturbed inputs, initially `clean`. Each step rebinds this attribute."""
    mask: Tensor
    """The (N, *shape) boolean perturbation mask: True for the elements that may change."""
    element_counts: Tensor | int
    """The number of elements that share the budget: one number, or (N,) for padded inputs."""
    element_bound: Tensor | float
    """The magnitude of each element of a uniform perturbation that uses all of the budget: a number, or (N, 1, ...)."""
    project: Component
    """Maps (N, *shape) inputs to inputs that satisfy `budget`, `mask` and the domain's bounds."""
    rng: PerSampleRNG
    """The root RNG, keyed by the attack's seed and each clean sample. `make_rng` derives one for each pass."""
    step: int
    """The number of completed steps, which is the index of the current one."""
    gradient_pass_count: int
    """The number of gradient passes per sample so far. `gradient` and `gradient_of` increment it."""
    has_gradient: Tensor
    """(N,) booleans: whether any gradient of the sample has been nonzero."""
    recipe: Recipe
    """The result of `attack.recipe(run)`. It is unset during that call, so compute gradients inside components."""

    def __init__(
        self,
        attack: RecipeProvider,
        models: list[InferenceModel],
        clean: Tensor,
        criterion: Criterion,
        budget: Budget,
        float32_models: Sequence[InferenceModel] = (),
    ) -> None:
        device = models[0].device
        self.attack, self.models, self.budget, self.domain = attack, models, budget, models[0].domain
        self.x = self.clean = clean.to(device)
        self.criterion = criterion.to(device)
        self.mask = attack.get_perturbation_mask(self.domain, self.clean)
        self.element_counts = self.domain.count_budget_elements(self.mask)
        self.element_bound = self._compute_element_bound()
        self.project = budget.make_projection(self.clean, self.mask, self.domain.bounds)
        self.rng = PerSampleRNG(attack.seed, hash_samples(clean), device)
        self.step = self.gradient_pass_count = 0
        self.has_gradient = torch.zeros(len(clean), dtype=torch.bool, device=device)
        self._is_stopped = torch.zeros_like(self.has_gradient)
        self._forwards = {model: model.bind_mask(self.mask) for model in models}
        self._float32_models = float32_models
        self._stream_logits: Tensor | None = None
        self.recipe = attack.recipe(self)

    def make_rng(self) -> PerSampleRNG:
        """Return an RNG keyed by `step` and `gradient_pass_count`. Two calls in one pass return the same sequence."""
        return self.rng.fold_in(self.step, self.gradient_pass_count)

    def gradient(self, x: Tensor, models: Sequence[InferenceModel] | None = None) -> Tensor:
        """Differentiate the recipe's `transform`, `readout` and `loss` at `x`. Counts one gradient pass per model.

        Args:
            x: (N, *shape) inputs, one for each sample of the batch. They need not be within the budget.
            models: The models whose logits are averaged; None for all surrogates.

        Returns:
            The (N, *shape) gradient, with 0 outside `mask` and in place of NaN or infinite values.

        Raises:
            FeintError: The recipe's `loss` does not return one value per sample.
        """
        models = models or self.models
        forwards = {model: self._forwards.get(model) or model.bind_mask(self.mask) for model in models}
        inputs = x.detach().requires_grad_()
        transformed = self.recipe.transform(inputs)

        def differentiate_chunk(indices: slice) -> tuple[Tensor, Tensor]:
            chunk = transformed[indices].detach().requires_grad_()
            outputs = {model: forward(chunk) for model, forward in forwards.items()}
            stream_logits = torch.cat([outputs[model] for model in models], dim=1) / len(models)
            losses = self._compute_losses(stream_logits, self.criterion[indices])
            return compute_input_gradient(losses, chunk), stream_logits.detach()

        gradient, stream_logits = (
            torch.cat(chunks) for chunks in zip(*models[0].map_chunks(differentiate_chunk, len(x)), strict=True)
        )
        if transformed is not inputs:
            gradient = torch.autograd.grad(transformed, inputs, gradient)[0]
        elif x is self.x and models is self.models:
            self._stream_logits = stream_logits  # saves early stopping a forward pass
        return self._record_gradient(gradient, len(models))

    def gradient_of(self, objective: Callable[[Tensor, slice], Tensor], x: Tensor) -> Tensor:
        """Differentiate any objective at `x`, such as a loss on features. Counts one gradient pass.

        Args:
            objective: Called as `objective(chunk, indices)` for each chunk of the batch, where `chunk` is
                `x[indices]`. It returns one value per sample of the chunk, and their sum is differentiated. Do not
                average over samples: the result would depend on the chunk size.
            x: (N, *shape) inputs, one for each sample of the batch.

        Returns:
            The (N, *shape) gradient, with 0 outside `mask` and in place of NaN or infinite values.
        """

        def differentiate_chunk(indices: slice) -> Tensor:
            chunk = x[indices].detach().requires_grad_()
            return compute_input_gradient(objective(chunk, indices), chunk)

        return self._record_gradient(torch.cat(self.models[0].map_chunks(differentiate_chunk, len(x))), 1)

    def find_feature_layers(self, model: InferenceModel | None = None) -> list[str]:
        """Return the names of a surrogate's blocks or activations, in execution order. A scripted model has none.

        Args:
            model: One of `models`; None for the first.
        """
        return find_feature_layers(model or self.models[0])

    def extract_features(
        self, x: Tensor, layers: Sequence[str], model: InferenceModel | None = None, with_logits: bool = False
    ) -> list[Tensor]:
        """Return a surrogate's intermediate features, differentiably, for an objective of `gradient_of`.

        Args:
            x: (N, *shape) inputs, usually the chunk that the objective receives.
            layers: Submodule names, such as those from `find_feature_layers`.
            model: One of `models`; None for the first.
            with_logits: Also return the logits. Otherwise the forward pass ends at the last requested layer.

        Returns:
            An (N, positions, channels) tensor for each layer, in the dtype in which the layer ran, followed by the
            (N, classes) logits if `with_logits` is set.

        Raises:
            FeintError: A layer does not exist, or does not run in the forward pass.
        """
        return extract_features(model or self.models[0], x, layers, with_logits)

    def apply_step_rule(self, x: Tensor, direction: Tensor) -> Tensor:
        """Return `x` after one projected step along `direction`, by the attack's `rule` and `step_size`.

        Args:
            x: (N, *shape) inputs. Neither they nor the state of the run are modified.
            direction: The (N, *shape) ascent direction.
        """
        direction, step_length = direction * self.mask, self.attack.step_size * self.budget.eps
        if self.attack.rule == "sign":
            direction = self.budget.compute_ascent_direction(direction)
        elif self.attack.rule == "n1":
            direction = normalize_mean_abs(direction, self.element_counts)
            if isinstance(self.element_bound, Tensor):
                direction, step_length = direction * self.element_bound, self.attack.step_size
            else:
                step_length = self.attack.step_size * self.element_bound
        return self.project(x.add(direction, alpha=step_length))

    def iterate_steps(self) -> Iterator[int]:
        """Run the remaining steps, and yield the number of completed steps after each. Recipes do not call this."""
        while self.step < self.attack.steps and self.take_step():
            self.step += 1
            yield self.step

    def take_step(self) -> bool:
        """Update `x` once and return True, or return False if all samples have stopped. Recipes do not call this."""
        self._stream_logits = None
        gradient = (self.recipe.estimate or self.gradient)(self.x)
        if self.attack.early_stop != "never":
            self._mark_stopped_samples()
            if self._is_stopped.all():
                return False
        direction = self.recipe.filter(gradient)
        if self.recipe.update is None:
            updated = self.apply_step_rule(self.x, direction)
        else:
            updated = self.project(self.recipe.update(self.x, direction).detach())
        if self.attack.early_stop == "sample":
            updated = self.x.where(reshape_per_sample(self._is_stopped, updated), updated)
        self.x = updated
        return True

    def _compute_element_bound(self) -> Tensor | float:
        if not isinstance(self.element_counts, Tensor):
            return self.budget.get_element_bound(self.element_counts)
        bounds = [self.budget.get_element_bound(count) for count in self.element_counts.tolist()]
        return reshape_per_sample(self.clean.new_tensor(bounds), self.clean)

    def _compute_losses(self, stream_logits: Tensor, criterion: Criterion) -> Tensor:
        """Return the (N,) values of the recipe's loss, averaged over its leading axes."""
        sample_count, logits = len(stream_logits), self.recipe.readout(stream_logits)
        losses = self.recipe.loss(logits, criterion)
        _check_loss_shape(losses, sample_count)
        if sample_count > 1 and losses.ndim > 1 and losses.shape == logits.shape:
            # With as many classes as samples, (N, classes) looks like (..., N). A single sample is unambiguous.
            _check_loss_shape(self.recipe.loss(self.recipe.readout(stream_logits[:1]), criterion[:1]), 1)
        return losses.reshape(-1, sample_count).mean(0)

    def _record_gradient(self, gradient: Tensor, pass_count: int) -> Tensor:
        """Count the gradient passes, and return `gradient` masked and finite."""
        gradient = gradient.nan_to_num(0, 0, 0) * self.mask
        self.has_gradient |= gradient.flatten(1).any(1)
        self.gradient_pass_count += pass_count
        return gradient

    def _mark_stopped_samples(self) -> None:
        logits = _compute_stream_logits(self.models, self.x) if self._stream_logits is None else self._stream_logits
        is_successful = self._is_criterion_met(logits, self.criterion)
        if self.attack.early_stop == "batch":
            self._is_stopped = torch.zeros_like(is_successful)
            is_successful &= is_successful.all()
        # A sample stops just past the decision boundary, where reduced precision is unreliable: confirm in float32.
        if (is_candidate := is_successful & ~self._is_stopped).any():
            self._is_stopped[is_candidate] = self._is_criterion_met(
                _compute_stream_logits(self._float32_models, self.x[is_candidate]), self.criterion[is_candidate]
            )

    def _is_criterion_met(self, stream_logits: Tensor, criterion: Criterion) -> Tensor:
        """Return the early-stopping test of each sample. NaN logits predict no class, so they never pass it."""
        return criterion.is_met(predict_classes(self.recipe.stop_readout(stream_logits)))


def _check_loss_shape(losses: object, sample_count: int) -> None:
    if isinstance(losses, Tensor) and losses.shape[-1:] == (sample_count,):
        return
    actual = f"shape {tuple(losses.shape)}" if isinstance(losses, Tensor) else type(losses).__name__
    raise FeintError(
        f"Expected the recipe's 'loss' to return one value per sample, a tensor of shape ({sample_count},) or "
        f"(..., {sample_count}), got {actual}. Reduce over the classes, but not over the samples."
    )


def _compute_stream_logits(models: Sequence[InferenceModel], x: Tensor) -> Tensor:
    """Return (N, streams of all models, classes), scaled so that the sum over streams is the models' mean logits."""
    return torch.cat([model.predict_stream_logits(x) for model in models], dim=1) / len(models)
