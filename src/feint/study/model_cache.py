"""Models that each worker loads once and reuses across tasks."""

import functools
from dataclasses import dataclass, field
from typing import Any

from feint.core.dataset import Split
from feint.core.domain import Domain
from feint.errors import FeintError
from feint.evaluation.scoring import Victim
from feint.loading.alignment import AlignedModel
from feint.loading.classes import ClassMap
from feint.loading.models import ModelSpec, load_from_spec
from feint.models.inference import InferenceModel, optimize_for_inference
from feint.runtime.device import Precision
from feint.workflows.inputs import prepare_victim

MAX_CACHED_MODELS = 32


@dataclass(frozen=True)
class ModelRef:
    """What any worker needs to load a study's model for itself. Equal references share one model in a process."""

    spec: ModelSpec
    fingerprint: str
    cache_key: str
    domain: Domain
    class_map: ClassMap
    name: str

    @property
    def key_fields(self) -> list[Any]:
        """The model's part of the cache key of a task that translates labels for it."""
        return [self.cache_key, self.class_map.model_indices]

    def load_aligned(self) -> AlignedModel:
        """Return the model with its class map."""
        return _load_cache_entry(self).aligned

    def load_victim(self) -> Victim:
        """Return the model as a victim."""
        return _load_cache_entry(self).victim

    def load_surrogate(self, precision: Precision, samples: Split) -> InferenceModel:
        """Return the inference model for attacks. The first call verifies it on `samples`."""
        entry = _load_cache_entry(self)
        if precision not in entry.surrogates:
            entry.surrogates[precision] = optimize_for_inference(entry.aligned.model, samples[:2].x, precision)
        return entry.surrogates[precision]


@dataclass
class _CacheEntry:
    aligned: AlignedModel
    surrogates: dict[Precision, InferenceModel] = field(default_factory=dict)

    @functools.cached_property
    def victim(self) -> Victim:
        return prepare_victim(self.aligned)


@functools.lru_cache(maxsize=MAX_CACHED_MODELS)
def _load_cache_entry(ref: ModelRef) -> _CacheEntry:
    model = load_from_spec(ref.spec, ref.domain)
    if ("source" in model.metadata or model.file_hash) and model.fingerprint != ref.fingerprint:
        raise FeintError(f"{ref.spec.reference} changed while the study was running. Run it again.")
    return _CacheEntry(AlignedModel(ref.name, model, ref.class_map))
