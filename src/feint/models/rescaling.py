"""Running a model behind a differentiable transform of its inputs, such as a change of the unit of length."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from feint.core.domain import Domain
from feint.models.classifier import Classifier
from feint.models.network import Network
from feint.storage.hashing import hash_json


class InputTransform(nn.Module):
    """A differentiable map, without state, from the data's inputs to a model's."""

    def transform_mask(self, mask: Tensor) -> Tensor:
        """Return what the model's `bind_mask` takes, for inputs with the perturbation mask `mask`."""
        return mask


class TransformedClassifier(Classifier):
    """Takes inputs of `domain`, and passes them through `transform` to the original model.

    Budgets therefore stay in the data's unit. It has the original's fingerprint, and so its white-box relations.
    """

    original: Classifier

    def __init__(self, original: Classifier, domain: Domain, transform: InputTransform) -> None:
        wrapper = _TransformedNetwork if original.is_builtin else _TransformedModule
        super().__init__(wrapper(original.module, transform), domain)
        self.copy_origin(original)
        vars(self)["original"] = original  # not a submodule, or `state_dict` would hold each weight twice

    @property
    def fingerprint(self) -> str:
        return self.original.fingerprint

    def with_input_shape(self, shape: Sequence[int]) -> "TransformedClassifier":
        """Return the same model with `shape` as its domain's, if the transform takes several shapes."""
        return self


class RescaledClassifier(TransformedClassifier):
    """Takes inputs of `domain`, and multiplies their lengths by `factor` to get the original model's unit."""

    def __init__(self, original: Classifier, domain: Domain, factor: float) -> None:
        super().__init__(original, domain, _Rescaling(domain, factor))
        self.factor = factor

    @property
    def cache_key(self) -> str:
        return hash_json(super().cache_key, self.factor)


class _Rescaling(InputTransform):
    def __init__(self, domain: Domain, factor: float) -> None:
        super().__init__()
        self.domain, self.factor = domain, factor

    def forward(self, x: Tensor) -> Tensor:
        return self.domain.scale_inputs(x, self.factor)


class _TransformedModule(nn.Module):
    def __init__(self, model: nn.Module, transform: InputTransform) -> None:
        super().__init__()
        self.model, self.transform, self.training = model, transform.train(model.training), model.training

    def forward(self, x: Tensor) -> Tensor:
        return self.model(self.transform(x))


class _TransformedNetwork(_TransformedModule, Network):
    model: Network

    def __init__(self, model: nn.Module, transform: InputTransform) -> None:
        super().__init__(model, transform)
        self.cpu_chunk_size, self.batch_repeat_count = self.model.cpu_chunk_size, self.model.batch_repeat_count

    def forward_streams(self, x: Tensor) -> Tensor:
        return self.model.forward_streams(self.transform(x))

    def bind_mask(self, mask: Tensor) -> Callable[[Tensor], Tensor]:
        forward = self.model.bind_mask(self.transform.transform_mask(mask))
        return lambda x: forward(self.transform(x))

    def list_feature_layers(self) -> list[str]:
        return [f"model.{name}" for name in self.model.list_feature_layers()]
