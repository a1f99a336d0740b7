"""The base class of attacks that post-train their surrogate."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from pydantic import PrivateAttr

from feint.attacks.methods.fgsm import MIFGSM
from feint.core.dataset import Split, SplitLike, as_split
from feint.errors import FeintError
from feint.models.inference import Model, get_classifier
from feint.models.network import hash_state_dict


class FittedAttack(MIFGSM):
    """MI-FGSM with a post-training stage. The result of `fit` accepts only the surrogate that it was fitted to."""

    _fit_result: Any = PrivateAttr(None)
    _surrogate_hash: str | None = PrivateAttr(None)

    @abstractmethod
    def fit_surrogate(self, model: Model, data: Split) -> Any:
        """Post-train on `data` without modifying `model`. `fit` stores the result in `_fit_result` of its copy."""

    def fit(self, model: Model | Sequence[Model], data: SplitLike) -> Self:
        (surrogate,) = super().validate_surrogates(model)
        fitted = self.model_copy()
        # A model with imported heads needs no data.
        fitted._fit_result = self.fit_surrogate(surrogate, data if data is None else as_split(data))
        fitted._surrogate_hash = hash_state_dict(get_classifier(surrogate))
        return fitted

    def validate_surrogates(self, model: Model | Sequence[Model]) -> list[Model]:
        models = super().validate_surrogates(model)
        if self._surrogate_hash != hash_state_dict(get_classifier(models[0])):
            name = type(self).__name__
            raise FeintError(f"{name} has not been fitted to this model. Use {name}().fit(model, data.train).")
        return models
