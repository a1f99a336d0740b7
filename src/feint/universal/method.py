"""Base classes of universal methods. Most subclasses override only `loss`, and sometimes `source` or `form`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import BeforeValidator, Field, NonNegativeInt
from torch import Tensor

from feint import limits
from feint.config import Config
from feint.core.budget import Budget
from feint.core.criterion import Criterion
from feint.core.dataset import Split, SplitLike, as_split
from feint.core.tensor_ops import gather_class_scores
from feint.errors import FeintError
from feint.models.inference import InferenceModel, Model, optimize_for_inference
from feint.models.rescaling import TransformedClassifier
from feint.runtime.device import Precision, disable_tf32
from feint.runtime.rng import fork_seeded_rng
from feint.universal.loop import run_fit
from feint.universal.losses import target_cross_entropy
from feint.universal.parameterizations import ParameterizationConfig
from feint.universal.perturbation import Perturbation
from feint.universal.samplers import Batch, BatchSampler, make_data_sampler, preload_split
from feint.universal.state import FitState

VALIDATION_CHUNK_SIZE = 32


def expand_class_ranges(value: object) -> list[object]:
    """Return one item or a list of items as a list, with each inclusive range such as "151-268" expanded."""
    classes: list[object] = []
    for item in value if isinstance(value, list | tuple) else [value]:
        match = re.fullmatch(r"(\d{1,5})-(\d{1,5})", str(item))
        classes += range(int(match[1]), int(match[2]) + 1) if match and int(match[1]) <= int(match[2]) else [item]
    return classes


ClassGroup = Annotated[tuple[NonNegativeInt, ...], BeforeValidator(expand_class_ranges)]
"""One class index, a range such as "151-268", or a list of those."""


class UniversalAttack(Config):
    """A method that fits one perturbation, or one generator, for all inputs.

    `fit` builds the parameterization that `form` describes and calls `initialize_delta`. It then calls `step`, which
    minimizes `loss`, on batches from `source`, and returns the parameters with the highest `compute_score`.
    Declare options as annotated fields. They are immutable, so store mutable values in `fit.method_state`.
    """

    passes: int = Field(default=20_000, ge=1)
    """The maximum number of gradient passes, counted per input."""
    batch_size: int = Field(default=32, ge=1)
    """The number of inputs in each step."""
    patience: int = Field(default=5, ge=1)
    """Stop after this many validations without improvement. Validation runs after each tenth of `passes`."""
    precision: Precision = "auto"
    """The surrogate's arithmetic: "auto" uses bfloat16 where the hardware supports it, and "float32" never does."""
    seed: int = 0
    """The seed of initialization, batch order and random transforms."""

    needs_labels: ClassVar[bool] = False
    """The value of `uses_labels`, for a method whose options do not affect it."""

    def fit(
        self,
        model: Model,
        data: SplitLike | None,
        budget: Budget,
        *,
        selection: SplitLike | None = None,
        resume: Path | None = None,
    ) -> Perturbation:
        """Fit a universal perturbation or a generator.

        Args:
            model: The surrogate. It is not modified.
            data: The training samples: a `Split`, or a torch `Dataset` or `DataLoader`. A data-free method never reads
                them, and accepts None.
            budget: The norm bound on the perturbation, in the units of the inputs.
            selection: Validation data on which to select the best parameters; by default, the method's own inputs.
            resume: A checkpoint file. Progress is saved to it, and restored from it if it exists.

        Returns:
            The perturbation with the best validation score.

        Raises:
            FeintError: If the data, the budget or the classes do not match the model, or if the fit diverges.
        """
        data = None if self.is_data_free or data is None else as_split(data)
        selection = None if selection is None else as_split(selection)
        example = data[:2].x if data else None
        if isinstance(model, TransformedClassifier) and example is not None:
            model = model.with_input_shape(example.shape[1:])
        surrogate = optimize_for_inference(model, example, self.precision)
        surrogate.domain.check_budget(budget)
        if example is not None:
            surrogate.domain.check_inputs(example)
            if example.shape[1:] != surrogate.domain.shape:
                raise FeintError(
                    f"Expected data of the model's input shape {surrogate.domain.shape}, "
                    f"got {tuple(example.shape[1:])}."
                )
        self._check_classes(data, surrogate.classifier.class_count)
        with torch.enable_grad(), disable_tf32():
            state = self.make_state(surrogate, data, budget)
            run_fit(self, state, selection, resume)
            return self._make_perturbation(state)

    def make_state(self, model: InferenceModel, data: Split | None, budget: Budget) -> FitState:
        """Return the state at the start of a fit, before `initialize_delta`. Useful for testing a hook."""
        if data and self.passes > len(data):
            data = preload_split(data, model.device)
        form, batches = self.form(), (x for x, _ in data.batches(VALIDATION_CHUNK_SIZE)) if data else ()
        if (block_shape := model.domain.find_universal_shape(batches)) != model.domain.find_universal_shape(()):
            form = form.replace(block_shape=block_shape)
        with fork_seeded_rng(self.seed, "shape"):
            parameterization = form.build(model.domain, budget).to(model.device)
        return FitState(model, data, parameterization, self.seed, self.make_optimizer, self.compute_clean_outputs)

    @property
    def is_data_free(self) -> bool:
        """Whether the method fits without real inputs. If so, it must override `source`."""
        return False

    @property
    def uses_labels(self) -> bool:
        """Whether the method reads `batch.labels`. If so, `fit` rejects unlabeled data."""
        return self.needs_labels

    def get_target_classes(self) -> tuple[int, ...]:
        """Return the classes that count as a targeted success; empty for an untargeted fit."""
        return ()

    def get_source_classes(self) -> tuple[int, ...]:
        """Return the classes to attack while the others are preserved; empty if all classes are attacked."""
        return ()

    def source(self, fit: FitState) -> BatchSampler:
        """Return the sampler of training batches. The default shuffles `fit.data` in every epoch."""
        return make_data_sampler(fit.data, self.seed)

    def form(self) -> ParameterizationConfig:
        """Return the parameterization to train. The default is one perturbation tensor, `fit.delta`."""
        return ParameterizationConfig()

    def loss(self, fit: FitState, batch: Batch) -> Tensor:
        """Return the loss to minimize.

        Args:
            fit: The state of the fit. `fit.logits(fit.perturbed(batch.x))` gives the adversarial logits.
            batch: Clean inputs and their labels, on the surrogate's device.

        Returns:
            A scalar tensor, such as the mean of per-sample losses.
        """
        raise NotImplementedError(f"{type(self).__name__} must override loss or step.")

    def compute_clean_outputs(self, fit: FitState, x: Tensor) -> Tensor:
        """Return what `fit.get_clean_outputs` caches, as (N, features): the logits, then any columns for the loss."""
        return fit.model.predict_logits(x)

    def initialize_delta(self, fit: FitState) -> None:
        """Set the initial perturbation, which is zero by default. Not called when a fit resumes."""

    def make_optimizer(self, fit: FitState) -> torch.optim.Optimizer:
        """Return `fit.optimizer`. The default has learning rate 0, for methods that update `fit.delta` in `step`."""
        return torch.optim.SGD(fit.parameterization.parameters(), 0)

    def get_batch_size(self, fit: FitState) -> int:
        """Return the number of inputs to request from the sampler at each step."""
        return self.batch_size

    def estimate_gradient_passes(self, batch_size: int) -> int:
        """Return the maximum number of gradient passes of one step on `batch_size` inputs."""
        return batch_size

    def step(self, fit: FitState, batch: Batch) -> int:
        """Update the parameters on `batch`, and return the number of gradient passes used.

        Raises:
            FeintError: If `loss` does not return a scalar tensor.
        """
        loss = self.loss(fit, batch)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            actual = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
            raise FeintError(
                f"Expected {type(self).__name__}.loss to return a scalar tensor, got {actual}. "
                "Return a reduction of the per-sample losses, such as losses.mean()."
            )
        self.backward(fit, loss)
        fit.optimizer.step()
        return self.estimate_gradient_passes(len(batch))

    def backward(self, fit: FitState, loss: Tensor) -> None:
        """Set the gradient of each parameter from `loss`, with non-finite values replaced by 0."""
        parameters = list(fit.parameterization.parameters())
        # The zero term gives a constant loss a graph.
        gradients = torch.autograd.grad(loss + 0 * parameters[0].sum(), parameters, materialize_grads=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            # Fused Adam requires the gradient to have the parameter's memory layout.
            parameter.grad = torch.empty_like(parameter).copy_(gradient).nan_to_num_(0, 0, 0)

    def compute_score(self, fit: FitState, batch: Batch, clean_logits: Tensor, is_selection_data: bool) -> float:
        """Return the validation score, where higher is better. The default is the mean of `compute_sample_scores`.

        Args:
            fit: The state of the fit.
            batch: The validation batch.
            clean_logits: Its (N, classes) logits without perturbation.
            is_selection_data: Whether `batch` comes from the `selection` split, and not from `source`.
        """
        return float(self.compute_sample_scores(self.predict_perturbed_logits(fit, batch), clean_logits).mean())

    def compute_sample_scores(self, logits: Tensor, clean_logits: Tensor) -> Tensor:
        """Return (N,) validation scores. The default uses probabilities, since the fooling rate has long plateaus."""
        return 1 - gather_class_scores(logits.softmax(1), clean_logits.argmax(1))

    def predict_perturbed_logits(self, fit: FitState, batch: Batch) -> Tensor:
        """Return the (N, classes) logits of the perturbed `batch`, without gradient."""
        return torch.cat([fit.model.predict_logits(fit.perturbed(x)) for x in batch.x.split(VALIDATION_CHUNK_SIZE)])

    def is_ready_for_validation(self, fit: FitState) -> bool:
        """Return whether a periodic validation may run now. The last step is always validated."""
        return True

    def is_score_sufficient(self, score: float) -> bool:
        """Return whether a validation `score` is high enough to stop the fit."""
        return False

    def has_converged(self, fit: FitState) -> bool:
        """Return whether further steps cannot change the perturbation. Called after every step."""
        return False

    def _check_classes(self, data: Split | None, class_count: int) -> None:
        if data and self.uses_labels:
            if not data.is_labeled:
                raise FeintError(f"{type(self).__name__} needs labeled data, got samples without labels.")
            Criterion.from_labels(data.y, None, class_count)  # validates the range of the labels
        for option, group in (("target", self.get_target_classes()), ("classes", self.get_source_classes())):
            if group and (max(group) >= class_count or len(set(group)) == class_count):
                raise FeintError(
                    f"Expected '{option}' to be some, not all, of the classes 0 to {class_count - 1}, got {group}."
                )

    def _make_perturbation(self, fit: FitState) -> Perturbation:
        classifier = fit.model.classifier
        metadata = {
            "method": type(self).__name__,
            "options": self.model_dump(mode="json"),
            "gradient_passes": fit.gradient_pass_count,
            "target": list(self.get_target_classes()),
            "classes": list(self.get_source_classes()),
            "surrogates": sorted(classifier.weight_hashes),
            "class_names": classifier.class_names,
            "white_box": [classifier.fingerprint],
            "notes": fit.notes,
        }
        fitted_to = torch.tensor(sorted(fit.sample_hashes), dtype=torch.long)
        perturbation = Perturbation(fit.parameterization, metadata, fitted_to)
        delta = perturbation.delta
        if not bool(delta.isfinite().all()):
            raise FeintError(f"{type(self).__name__} diverged: the perturbation is not finite. Lower 'rate'.")
        if fit.parameterization.config.kind in ("fixed", "clipped"):  # the output is constant, so store only that
            return Perturbation.from_delta(delta, fit.domain, fit.budget, metadata, fitted_to)
        return perturbation


class PresetMixin(UniversalAttack):
    """Adds the `preset` option to a method whose defaults differ from its paper's settings."""

    preset: Literal["default", "paper"] = "default"
    """With "paper", options that are not set explicitly take their published values."""

    paper_options: ClassVar[Mapping[str, Any]] = {}
    """The published values that differ from the defaults."""

    def model_post_init(self, context: Any, /) -> None:
        if self.preset == "paper":  # written directly, so that `model_fields_set` contains only the explicit options
            vars(self).update({k: v for k, v in self.paper_options.items() if k not in self.model_fields_set})


class TargetedMixin(UniversalAttack):
    """Adds the `target` option, and validates on the target's log-probability. The subclass's loss must read it."""

    target: ClassGroup = ()
    """The target classes: an index, a range such as "151-268", or a list of those. Empty for an untargeted fit."""

    def get_target_classes(self) -> tuple[int, ...]:
        return self.target

    def compute_sample_scores(self, logits: Tensor, clean_logits: Tensor) -> Tensor:
        if self.target:
            return -target_cross_entropy(logits, self.target)
        return super().compute_sample_scores(logits, clean_logits)


class ByAdam(UniversalAttack):
    """Base class of methods that minimize `loss` with Adam, projecting into the budget after every step."""

    rate: float = Field(default=0.1275, gt=0)
    """The learning rate, as a fraction of the per-element budget."""

    def make_optimizer(self, fit: FitState) -> torch.optim.Optimizer:
        # The default rate is 0.005 at a budget of 10/255.
        return torch.optim.Adam(fit.parameterization.parameters(), self.rate * fit.element_bound)


class GeneratorUniversalAttack(UniversalAttack):
    """Base class of methods that train a generator network with Adam. `form` selects the generator."""

    rate: float = Field(default=2e-4, gt=0)
    """The learning rate of the generator."""
    width: float = Field(default=1.0, gt=0, le=limits.MAX_WIDTH)
    """The multiplier of the generator's channel counts."""
    batch_size: int = Field(default=32, ge=2)

    def make_optimizer(self, fit: FitState) -> torch.optim.Optimizer:
        return torch.optim.Adam(fit.parameterization.parameters(), self.rate, betas=(0.5, 0.999), fused=True)
