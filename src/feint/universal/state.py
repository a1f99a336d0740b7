"""The state of a fit in progress, which every hook of a universal method receives as `fit`."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from feint.core.dataset import Split
from feint.errors import FeintError
from feint.models.features import extract_features, find_feature_layers
from feint.models.inference import InferenceModel
from feint.runtime.device import autocast
from feint.runtime.rng import PerSampleRNG, derive_seed, hash_samples
from feint.storage.checkpoint import restore_optimizer
from feint.universal.parameterizations import Parameterization
from feint.universal.samplers import Batch

MAX_CACHED_ELEMENT_COUNT = 4_000_000


class FitState:
    """The surrogate, the data and the current perturbation of one fit.

    Inputs are batches of shape (N, *domain.shape) on `model.device`. To construct a state, for example to test a
    loss, call `UniversalAttack.make_state`.

    Args:
        model: The surrogate.
        data: The training split, if any.
        parameterization: The module to train, on the surrogate's device.
        seed: The seed of `make_rng`.
        make_optimizer: Called once, with the otherwise complete state.
        compute_clean_outputs: Maps clean inputs to an (N, features) tensor whose first columns are the logits.

    Attributes:
        model: The surrogate, in evaluation mode. Its weights receive no gradient.
        domain: The surrogate's input domain.
        budget: The norm bound on the perturbation.
        data: The training split; None for a data-free method.
        parameterization: The module that maps inputs to perturbations. Its parameters are what the fit trains.
        element_bound: The magnitude of each element of a uniform perturbation that uses all of the budget: `eps`
            for L-infinity. Learning rates and step sizes are fractions of it.
        optimizer: The optimizer of `parameterization`.
        step: The number of completed steps.
        gradient_pass_count: The number of gradient passes so far, counted per input.
        method_state: Values that a method needs between steps, since its options are immutable. They are saved in
            checkpoints, so use only tensors, numbers, strings, and lists or dicts of those.
        sample_hashes: The hashes of the real inputs that the fit has read. Evaluation excludes those inputs.
    """

    def __init__(
        self,
        model: InferenceModel,
        data: Split | None,
        parameterization: Parameterization,
        seed: int,
        make_optimizer: Callable[["FitState"], torch.optim.Optimizer],
        compute_clean_outputs: Callable[["FitState", Tensor], Tensor],
    ) -> None:
        self.model, self.domain, self.data = model, model.domain, data
        self.parameterization, self.budget = parameterization, parameterization.budget
        self.element_bound = parameterization.element_bound
        self.step = self.gradient_pass_count = 0
        self.method_state: dict[str, Any] = {}
        self.sample_hashes: set[int] = set()
        self._seed, self._compute_clean_outputs = seed, compute_clean_outputs
        self._hashed_rows: set[int] = set()
        self._clean_output_cache: dict[int, Tensor] = {}
        self.optimizer = make_optimizer(self)

    @property
    def delta(self) -> Tensor:
        """The (1, *domain.shape) perturbation parameter. A generator has none: use `compute_deltas`."""
        return self.parameterization.get_parameter("delta")

    def compute_deltas(self, x: Tensor) -> Tensor:
        """Return the differentiable perturbations of `x`, with a batch axis of N, or of 1 if all inputs get one."""
        with autocast(self.model.device, self.model.dtype):
            return self.parameterization(x, self.make_rng(len(x), "latent"))

    def perturbed(self, x: Tensor) -> Tensor:
        """Return `x` with the current perturbation applied, differentiably, within the domain's bounds and mask."""
        return self.domain.apply_perturbation(x, self.compute_deltas(x))

    def logits(self, x: Tensor) -> Tensor:
        """Return the surrogate's differentiable (N, classes) logits for `x`."""
        return self.model.bind_mask(self.domain.get_perturbation_mask(x))(x).sum(1)

    def get_clean_logits(self, batch: Batch) -> Tensor:
        """Return the (N, classes) logits of the unperturbed `batch`, without gradient. Cached for real inputs."""
        return self.get_clean_outputs(batch)[:, : self.model.classifier.class_count]

    @torch.no_grad()
    def get_clean_outputs(self, batch: Batch) -> Tensor:
        """Return the method's `compute_clean_outputs` for `batch`, without gradient. Cached for real inputs."""
        if batch.rows is None:
            return self._compute_clean_outputs(self, batch.x)
        rows, cache = batch.rows.tolist(), self._clean_output_cache
        outputs = {row: cache[row] for row in rows if row in cache}
        if missing_indices := [index for index, row in enumerate(rows) if row not in outputs]:
            computed = self._compute_clean_outputs(self, batch.x[missing_indices])
            outputs |= {rows[index]: output for index, output in zip(missing_indices, computed, strict=True)}
            if len(cache) * computed.shape[1] < MAX_CACHED_ELEMENT_COUNT:
                cache.update(outputs)
        return torch.stack([outputs[row] for row in rows])

    @cached_property
    def detected_layers(self) -> list[str]:
        """The names of the surrogate's blocks or activations, in execution order. Empty for a scripted model."""
        return find_feature_layers(self.model)

    @property
    def feature_layers(self) -> list[str]:
        """`detected_layers`, for a method that requires features: raises `FeintError` if there are none."""
        if not self.detected_layers:
            raise FeintError("Detected no feature layers in the model. Name them with the 'layer' or 'layers' option.")
        return self.detected_layers

    def extract_features(self, x: Tensor, layers: Sequence[str], with_logits: bool = False) -> list[Tensor]:
        """Return differentiable intermediate activations of the surrogate, from one forward pass.

        Args:
            x: The inputs, such as `fit.perturbed(batch.x)`.
            layers: Names from `feature_layers`, or of any submodule of the surrogate.
            with_logits: Append the (N, classes) logits. If False, the pass ends after the last of `layers`.

        Returns:
            An (N, positions, channels) tensor for each layer, which may be bfloat16 under `precision="auto"`.

        Raises:
            FeintError: If a layer does not exist or is not executed.
        """
        return extract_features(self.model, x, layers, logits=with_logits)

    def make_rng(self, sample_count: int, *labels: object) -> PerSampleRNG:
        """Return an RNG for `sample_count` samples, determined by the seed, the current step and `labels`."""
        return PerSampleRNG(derive_seed(self._seed, self.step, *labels), range(sample_count), self.model.device)

    @property
    def notes(self) -> list[str]:
        """The notes that `add_note` has recorded."""
        return list(self.method_state.get("notes", []))

    def add_note(self, note: str) -> None:
        """Add `note` to the result's `metadata["notes"]`, unless it is a duplicate."""
        if note not in (notes := self.method_state.setdefault("notes", [])):
            notes.append(note)

    def record_samples(self, batch: Batch) -> None:
        """Add the real inputs of `batch` to `sample_hashes`. The loop calls this for every batch."""
        if batch.rows is not None and not self._hashed_rows.issuperset(rows := batch.rows.tolist()):
            self.sample_hashes.update(hash_samples(batch.x))
            self._hashed_rows.update(rows)

    def state_dict(self) -> dict[str, Any]:
        """Return the values that a checkpoint needs to resume the fit."""
        cache = self._clean_output_cache
        return {
            "counts": [self.step, self.gradient_pass_count, list(self.sample_hashes), list(cache)],
            "logits": torch.stack(list(cache.values())) if cache else torch.empty(0),
            "shape": self.parameterization.state_dict(),
            "optimiser": self.optimizer.state_dict(),
            "memory": self.method_state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        self.step, self.gradient_pass_count, sample_hashes, rows = state["counts"]
        self.sample_hashes = set(sample_hashes)
        self._clean_output_cache = dict(zip(rows, state["logits"].to(self.model.device), strict=True))
        self.parameterization.load_state_dict(state["shape"])
        restore_optimizer(self.optimizer, state["optimiser"])
        self.method_state = state["memory"]
