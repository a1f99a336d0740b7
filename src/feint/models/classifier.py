"""A model together with what is known about its inputs and its origin."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from feint.core.domain import Domain
from feint.errors import FeintError, summarize_exception
from feint.models.adapter import (
    AUTO_LAYOUT,
    AdaptedModule,
    AdapterBuilder,
    FileModule,
    LayoutMismatchError,
    make_probe_inputs,
)
from feint.models.hooks import use_eval_mode
from feint.models.network import Network, PluginModule, hash_state_dict
from feint.runtime.device import get_module_device
from feint.runtime.rng import fork_seeded_rng, hash_samples
from feint.storage.code_hash import hash_code
from feint.storage.hashing import hash_json
from feint.storage.tensors import hash_tensors

MIN_DISTINCT_WEIGHTS = 8


class Classifier(nn.Module):
    """A PyTorch module that maps inputs, in the data's own units, to logits. The module is never modified.

    A classifier is a `Predictor` that also has gradients, so it can be a surrogate as well as a victim.

    Args:
        module: Maps a batch to logits of shape (N, classes), to one logit for each sample, or to a dict or tuple that
            holds either. It must do any normalization itself.
        domain: The inputs that the classifier takes, such as `data.domain`.
        class_names: The name of each output, by which the data's classes are matched to it.
        metadata: How the model was built and trained. It is saved with the model.
        input_layout: The axes that the module takes, such as "NHWC" or "N,T,V*C". "auto" is Feint's own order if the
            module runs on it, and otherwise the only other one that fits. With None the module is not probed, and
            must map (N, *domain.shape) to (N, classes).

    Raises:
        FeintError: If `module` is not a `torch.nn.Module`, `domain` is not a domain, the module fails in the given
            `input_layout`, or several layouts fit.
    """

    def __init__(
        self,
        module: nn.Module,
        domain: Domain,
        *,
        class_names: Sequence[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        input_layout: str | None = AUTO_LAYOUT,
    ) -> None:
        super().__init__()
        if not isinstance(module, nn.Module) or not isinstance(domain, Domain):
            raise FeintError(
                "Classifier takes a torch.nn.Module and a domain, such as `data.domain`; got "
                f"{type(module).__name__} and {type(domain).__name__}."
            )
        builder = AdapterBuilder(module, domain, class_count=None if class_names is None else len(class_names))
        if input_layout is not None and not isinstance(module, Network | AdaptedModule):
            try:
                module = builder.adapt_module(input_layout)
            except LayoutMismatchError:
                if input_layout != AUTO_LAYOUT:  # otherwise it may yet be moved or cast, and its first use reports it
                    raise
        self.module = module
        self.notes = builder.notes  # what was inferred about the module, as phrases to follow the model's name
        self.domain = domain
        self.metadata: dict[str, Any] = dict(metadata or {})
        if class_names is not None:
            self.metadata["class_names"] = list(map(str, class_names))
        self.extras: dict[str, Tensor] = {}  # tensors saved with it that `forward` does not use: imported TASAR heads
        self.reference: str | None = None  # what `load_model` was given
        self.entry_module: str | None = None  # the Python module that built it, if that is not Feint's
        self.is_differentiable = True
        self.training = module.training

    def forward(self, x: Tensor) -> Tensor:
        return self.module(self.domain.resize_inputs(x))

    def predict_logits(self, x: Tensor) -> Tensor:
        """Return the (N, classes) logits of `x`, in evaluation mode and without gradients, on the device of `x`."""
        with self.wrap_errors(x), torch.no_grad(), use_eval_mode(self.module):
            return self.validate_logits(self(x.to(get_module_device(self.module))), x).to(x.device)

    def with_module(self, module: nn.Module, domain: Domain) -> "Classifier":
        """Return a classifier with another module and domain, and this one's origin."""
        derived = Classifier(module, domain, input_layout=None)
        derived.copy_origin(self)
        return derived

    def copy_origin(self, other: "Classifier") -> None:
        """Take over everything that `other` states apart from its module and domain."""
        self.metadata, self.extras, self.reference = dict(other.metadata), other.extras, other.reference
        self.entry_module, self.is_differentiable = other.entry_module, other.is_differentiable
        self.notes = other.notes

    @cached_property
    def class_count(self) -> int:
        """The number of outputs."""
        return self.probe_logits().shape[1]

    @property
    def class_names(self) -> list[str]:
        """The name of each output, or an empty list if the model states none."""
        return list(self.metadata.get("class_names", ()))

    @property
    def adapter(self) -> AdaptedModule | None:
        """The wrapper that converts the module's inputs and outputs, if it needs one."""
        return next((module for module in self.module.modules() if isinstance(module, AdaptedModule)), None)

    @property
    def file_hash(self) -> str | None:
        """The hash of the ONNX, torch.export or TorchScript file that the module is from, if any."""
        return next((module.file_hash for module in self.module.modules() if isinstance(module, FileModule)), None)

    @property
    def fingerprint(self) -> str:
        """A hash that identifies the model in stored files, from which white-box relations are read."""
        weights = [hash_state_dict(self.module), hash_tensors(self.extras)]
        if adapter := self.adapter:
            weights.append(hash_json(str(adapter.layout), adapter.output_key, adapter.is_probability))
        if self.file_hash:
            return hash_json(weights, self.file_hash)
        if "source" in self.metadata:
            return hash_json(weights, self.metadata["source"], self.domain.model_dump())
        sources = []
        for module_type in self._list_third_party_types():
            with suppress(OSError, TypeError):  # defined interactively
                sources.append(inspect.getsource(module_type))
        return hash_json(weights, sorted(sources), [f"{value:.3g}" for value in self.probe_logits().flatten().tolist()])

    @property
    def cache_key(self) -> str:
        """A hash of all that determines the logits and gradients: weights, domain, attributes and a user's code."""
        code_hash = None
        if not self.is_builtin and not self.file_hash:
            code_hash = hash_code(self.module, type(self), self.domain, entry_module=self.entry_module)
        elif plugins := self._list_plugin_modules():
            code_hash = hash_json([hash_code(plugin.module, entry_module=plugin.entry_module) for plugin in plugins])
        domain = self.domain.model_dump(mode="json")
        return hash_json(self.fingerprint, domain, code_hash, self.metadata.get("training_sample_keys"))

    @property
    def weight_hashes(self) -> set[str]:
        """Hashes of the learned tensors, so that a victim which holds any of a surrogate's can be marked."""
        submodules = self.module.modules()
        backbones = [backbone for submodule in submodules for backbone in getattr(submodule, "backbones", [])] or [
            self.module
        ]
        groups = [sorted(hash_tensors({"": weight}) for weight in backbone.parameters()) for backbone in backbones]
        backbone_hashes = {hash_json(group) if group else self.fingerprint for group in groups}  # format version 1
        has_parameters = next(self.module.parameters(), None) is not None
        tensors = self.module.parameters() if has_parameters else self.module.buffers()
        return backbone_hashes | {hash_tensors({"": tensor.flatten()}) for tensor in tensors if _is_learned(tensor)}

    @property
    def is_builtin(self) -> bool:
        """Whether the module is a registered network, which Feint can save and fuse."""
        return isinstance(self.module, Network)

    @property
    def has_third_party_code(self) -> bool:
        """Whether the module is a user's or a plug-in's, so that it may fail, be random or mask its gradient."""
        return not self.is_builtin or bool(self._list_plugin_modules())

    def find_training_samples(self, x: Tensor) -> Tensor:
        """Return a mask of shape (N,), on the CPU, of the inputs that the model was trained or validated on."""
        keys = self._training_sample_keys
        return torch.tensor([key in keys for key in hash_samples(x)] if keys else [False] * len(x), dtype=torch.bool)

    @contextmanager
    def wrap_errors(self, x: Tensor) -> Iterator[None]:
        """Turn whatever a user's module raises on the batch `x` into a `FeintError` that names the model."""
        try:
            yield
        except (FeintError, torch.OutOfMemoryError, torch.AcceleratorError):
            raise
        except Exception as error:
            if not self.has_third_party_code:
                raise
            raise FeintError(
                f"{self.reference or 'The model'} fails on inputs of shape {tuple(x.shape)}: "
                f"{summarize_exception(error)}"
            ) from error

    def validate_logits(self, output: object, x: Tensor) -> Tensor:
        """Return `output` if it is a tensor of logits for the batch `x`; otherwise raise `FeintError`."""
        if not isinstance(output, Tensor):
            actual = f"a {type(output).__name__}"
        elif output.ndim != 2 or len(output) != len(x) or output.shape[1] < 2 or not output.is_floating_point():
            actual = f"shape {tuple(output.shape)} of {output.dtype}"
        else:
            return output
        raise FeintError(
            f"{self.reference or 'The model'} must return floating-point logits of shape ({len(x)}, classes), with at "
            f"least 2 classes, for inputs of shape {tuple(x.shape)}; got {actual}."
        )

    @cached_property
    def _training_sample_keys(self) -> frozenset[int]:
        return frozenset(self.metadata.get("training_sample_keys", ()))

    def _list_plugin_modules(self) -> list[PluginModule]:
        return [submodule for submodule in self.module.modules() if isinstance(submodule, PluginModule)]

    def _list_third_party_types(self) -> set[type]:
        return {
            type(submodule)
            for submodule in self.module.modules()
            if not type(submodule).__module__.startswith("torch.") and not isinstance(submodule, AdaptedModule)
        }

    def probe_logits(self) -> Tensor:
        """Return the logits of two fixed inputs around the domain's mean.

        Raises:
            FeintError: If the module fails on them, or does not return logits.
        """
        x = make_probe_inputs(self.domain)
        with self.wrap_errors(x), torch.no_grad(), use_eval_mode(self.module), fork_seeded_rng("probe"):
            return self.validate_logits(self.module(x.to(get_module_device(self.module))), x)


def _is_learned(tensor: Tensor) -> bool:
    """Constants, joint graphs and input statistics are equal in unrelated models, and have few distinct values.

    A bias or gain alone is too small to show that two models share a layer.
    """
    if tensor.ndim < 2:
        return False
    values = tensor.detach().flatten()[:4096].cpu()
    return values.is_floating_point() and len(values.unique()) >= max(MIN_DISTINCT_WEIGHTS, len(values) // 64)
