"""The interface of per-sample attacks, with validation of their arguments and output."""

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from feint.config import Config
from feint.core.budget import CHUNK_ELEMENT_COUNT, Budget
from feint.core.criterion import Criterion
from feint.core.dataset import SplitLike
from feint.core.domain import Domain
from feint.errors import FeintError
from feint.models.inference import Model, as_model_list, get_classifier
from feint.runtime.device import Precision, disable_tf32

MIN_SHARD_SIZE = 32
FORWARD_PASS_COST = 0.5  # in gradient passes


def split_into_chunks(x: Tensor) -> tuple[Tensor, ...]:
    """Split a batch into views of about `CHUNK_ELEMENT_COUNT` elements, or one sample, to bound temporaries."""
    return x.split(max(CHUNK_ELEMENT_COUNT // x.shape[1:].numel(), 1))


@dataclass(frozen=True)
class AttackResult:
    """The output of an attack, and its cost."""

    adversarial: Tensor
    """The adversarial examples, with the shape and device of the clean inputs."""
    gradient_passes: float
    """The mean number of gradient passes per sample."""
    zero_gradient_count: int = 0
    """The number of samples whose gradient was zero at every step."""


class Attack(Config):
    """Base class of per-sample attacks. An instance holds options; the model is an argument of each call."""

    seed: int = 0
    """The seed of all random sampling, which is also keyed by sample and step."""
    perturb_absent: bool = False
    """Also perturb an absent second person, as RobustBenchHAR does."""
    perturb_pinned: bool = False
    """Also perturb the joints that centering sets to 0, as RobustBenchHAR does."""

    takes_ensemble: ClassVar[bool] = False
    """Whether the attack accepts several surrogates."""
    is_control: ClassVar[bool] = False
    """Whether this is the random-noise control, which uses no surrogate."""

    @property
    def requires_fit(self) -> bool:
        """Whether `fit` must be called with training data first. By default, whether the class overrides `fit`."""
        return type(self).fit is not Attack.fit

    def fit(self, model: Model | Sequence[Model], data: SplitLike) -> Self:
        """Return the attack fitted to a surrogate. The default returns `self`.

        Args:
            model: The surrogate, or the members of an ensemble. It is not modified.
            data: Labeled training samples: a `Split`, or a torch `Dataset` or `DataLoader`.
        """
        return self

    def get_precision(self) -> Precision:
        """Return the precision in which the attack runs its surrogates."""
        return "auto"

    def estimate_fit_passes(self, sample_count: int) -> float:
        """Estimate the total gradient passes of `fit` on one surrogate and `sample_count` training samples.

        The default is one forward pass per sample if `requires_fit`, and 0 otherwise.
        """
        return FORWARD_PASS_COST * sample_count if self.requires_fit else 0.0

    def estimate_gradient_passes(self, member_count: int) -> int:
        """Estimate the gradient passes per sample on `member_count` surrogates. `run` reports the actual count."""
        return 0

    def count_networks_per_step(self) -> int:
        """Return the number of networks per surrogate that one step differentiates, counting sampled weights."""
        return 1

    def get_shard_size(self) -> int:
        """Return a sample count such that attacking consecutive shards of that size equals attacking all at once."""
        return MIN_SHARD_SIZE

    def get_perturbation_mask(self, domain: Domain, x: Tensor) -> Tensor:
        """Return a boolean mask of the elements of `x` that may change, under `perturb_absent` and `perturb_pinned`."""
        return domain.get_perturbation_mask(x, include_absent=self.perturb_absent, include_pinned=self.perturb_pinned)

    def __call__(
        self, model: Model | Sequence[Model], x: Tensor, y: Tensor, budget: Budget, target: Tensor | int | None = None
    ) -> Tensor:
        """Return adversarial examples of the shape of `x`, and warn if any sample had no gradient.

        The arguments and errors are those of `run`.
        """
        result = self.run(model, x, y, budget, target)
        if result.zero_gradient_count:
            warnings.warn(f"{result.zero_gradient_count} of {len(x)} samples had no gradient.", stacklevel=2)
        return result.adversarial

    def run(
        self, model: Model | Sequence[Model], x: Tensor, y: Tensor, budget: Budget, target: Tensor | int | None = None
    ) -> AttackResult:
        """Attack `x`, and return the adversarial examples with their cost.

        Args:
            model: The surrogate, or a sequence of surrogates if `takes_ensemble`.
            x: (N, *shape) float32 clean inputs, on any device.
            y: (N,) class indices.
            budget: The bound on each sample's perturbation, such as `feint.Linf(0.01)`.
            target: For a targeted attack, one class index or (N,) class indices, which must differ from `y`.

        Raises:
            FeintError: An argument is invalid for the model, or the attack's output has the wrong shape, exceeds
                `budget`, or changes padding or an auxiliary channel.
        """
        models = self.validate_surrogates(model)
        y = torch.as_tensor(y)
        if not isinstance(budget, Budget):
            raise FeintError(f"Expected 'budget' to include its norm, such as feint.Linf({budget}), got {budget!r}.")
        for member in models:
            member.domain.check_inputs(x)
            member.domain.check_budget(budget)
        if y.shape != x.shape[:1]:
            raise FeintError(f"Expected the labels 'y' to have shape ({len(x)},), one per input, got {tuple(y.shape)}.")
        criterion = Criterion.from_labels(y, target, get_classifier(models[0]).class_count)
        x = x.detach()
        if budget.eps == 0 or not len(x):
            return AttackResult(x.clone(), 0)
        with torch.enable_grad(), disable_tf32():
            result = self.perturb_inputs(models, x, criterion, budget)
        if result.adversarial.shape != x.shape:
            raise FeintError(
                f"Expected the attack's output to have shape {tuple(x.shape)}, got {tuple(result.adversarial.shape)}."
            )
        source = f"The output of {type(self).__name__}"
        for clean, adversarial in zip(split_into_chunks(x), split_into_chunks(result.adversarial), strict=True):
            budget.check_perturbation(adversarial.double() - clean, source)
            models[0].domain.check_fixed_elements(clean, adversarial, source)
        return replace(result, adversarial=x.where(result.adversarial == x, result.adversarial))  # preserves -0.0

    @abstractmethod
    def perturb_inputs(self, models: list[Model], x: Tensor, criterion: Criterion, budget: Budget) -> AttackResult:
        """Compute the adversarial examples. `run` validates the arguments before, and the output after.

        Args:
            models: The surrogates; exactly one unless `takes_ensemble`.
            x: (N, *shape) clean inputs, with N > 0. Do not modify them in place.
            criterion: The label or target class of each sample.
            budget: The bound on each sample's perturbation, with `eps` > 0.
        """

    def validate_surrogates(self, model: Model | Sequence[Model]) -> list[Model]:
        """Return `model` as a list of surrogates.

        Raises:
            FeintError: A model is not a `Classifier`, the attack takes no ensemble, or the class counts differ.
        """
        models, name = as_model_list(model), type(self).__name__
        if not models or not all(isinstance(member, Model) for member in models):
            actual = ", ".join(type(member).__name__ for member in models) or "an empty sequence"
            raise FeintError(
                f"Expected 'model' to be a feint.Classifier, got {actual}. "
                "Wrap the model first: feint.Classifier(module, domain=data.domain)."
            )
        if len(models) > 1 and not self.takes_ensemble:
            raise FeintError(f"{name} attacks one model, got {len(models)}. For an ensemble, use ens or svre.")
        class_counts = [get_classifier(member).class_count for member in models]
        if len(set(class_counts)) > 1:
            raise FeintError(f"Expected all members of the ensemble to have the same class count, got {class_counts}.")
        return models
