"""The interface that a victim model must have."""

from typing import Protocol, runtime_checkable

from torch import Tensor

from feint.core.domain import Domain


@runtime_checkable
class Predictor(Protocol):
    """A model that can be evaluated as a victim. Feint only calls it: it is never copied or differentiated.

    Any object with these members qualifies, whatever framework runs it. It may also have `class_names`, the name of
    each output, by which the data's classes are matched to it.
    """

    @property
    def domain(self) -> Domain:
        """The inputs that the model takes."""

    @property
    def class_count(self) -> int:
        """The number of outputs."""

    @property
    def fingerprint(self) -> str:
        """A string that changes whenever the model's outputs may, such as a hash of its weights file."""

    def predict_logits(self, x: Tensor) -> Tensor:
        """Map float32 inputs of shape (N, *domain.shape) to logits of shape (N, class_count)."""
