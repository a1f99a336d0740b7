"""The inference model: an optimized copy of a classifier, on which attacks and predictions run."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor, nn

from feint.core.criterion import predict_classes
from feint.core.tensor_ops import normalize_l2
from feint.errors import FeintError
from feint.models.adapter import FileModule
from feint.models.classifier import Classifier
from feint.models.fusion import count_multiply_adds, make_fused_copy
from feint.models.hooks import use_eval_mode
from feint.models.network import Network
from feint.runtime.device import (
    Precision,
    autocast,
    disable_cudnn,
    disable_tf32,
    get_compute_dtype,
    get_default_device,
    get_module_device,
)
from feint.runtime.rng import fork_seeded_rng

Forward = Callable[[Tensor], Tensor]
T = TypeVar("T")

GPU_CHUNK_SIZE = 256
MIN_BFLOAT16_MULTIPLY_ADDS = 20_000_000  # for each input; below this, casting costs more than it saves
VOTE_COUNT = 9


class InferenceModel:
    """Maps float32 inputs to float32 logits, with gradients for the inputs but not for the weights.

    Attributes:
        classifier: The model that this one is derived from.
        module: A fused copy of its module, or that module itself.
        device: Where inputs must be for `forward_streams`.
        dtype: The autocast precision.
        chunk_size: How many samples one pass takes.
    """

    def __init__(self, classifier: Classifier, module: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
        self.classifier, self.module, self.device, self.dtype = classifier, module, device, dtype
        self.domain = classifier.domain
        self.chunk_size = GPU_CHUNK_SIZE if device.type == "cuda" else getattr(module, "cpu_chunk_size", 8)
        self.is_recurrent = any(map(_is_recurrent, module.modules()))

    def __call__(self, x: Tensor) -> Tensor:
        return self.forward_streams(x).sum(1)

    def forward_streams(self, x: Tensor) -> Tensor:
        """Return (N, streams, classes); the model's logits are the sum over streams."""
        if isinstance(self.module, Network):
            return self._run_forward(self.module.forward_streams, x)
        x = self.domain.resize_inputs(x)
        if x.ndim == 4 and self.module is not self.classifier.module:
            x = x.contiguous(memory_format=torch.channels_last)
        with self.classifier.wrap_errors(x):
            return self._run_forward(lambda x: self.classifier.validate_logits(self.module(x), x), x).unsqueeze(1)

    def bind_mask(self, mask: Tensor) -> Forward:
        """Return `forward_streams` for inputs with this perturbation mask, which lets it skip absent persons."""
        if not isinstance(self.module, Network):
            return self.forward_streams
        forward = self.module.bind_mask(mask)
        return lambda x: self._run_forward(forward, x)

    def with_weights(self, module: nn.Module) -> "InferenceModel":
        """Optimize a module of the same architecture in the same way, without verifying the copy again."""
        classifier = self.classifier.with_module(module, self.domain)
        if self.module is not self.classifier.module:
            module = make_fused_copy(module, self.domain.get_input_statistics()[0].to(self.device), self.dtype)
        return InferenceModel(classifier, module, self.device, self.dtype)

    def map_chunks(self, function: Callable[[slice], T], count: int) -> list[T]:
        """Call `function` on slices of `count` samples. The chunk size halves whenever the GPU runs out of memory."""
        while True:
            try:
                return [function(slice(start, start + self.chunk_size)) for start in range(0, count, self.chunk_size)]
            except torch.OutOfMemoryError:
                if min(self.chunk_size, count) == 1:
                    raise
                self.chunk_size = min(self.chunk_size, count) // 2

    @torch.no_grad()
    def predict_stream_logits(self, x: Tensor) -> Tensor:
        """Return the (N, streams, classes) logits of any number of inputs, on their device, without gradients."""

        def predict_chunk(indices: slice) -> Tensor:
            chunk = x[indices].to(self.device)
            return self.bind_mask(self.domain.get_perturbation_mask(chunk))(chunk)

        return torch.cat(self.map_chunks(predict_chunk, len(x))).to(x.device)

    def predict_logits(self, x: Tensor) -> Tensor:
        """Return the (N, classes) logits of any number of inputs, on their device, without gradients."""
        return self.predict_stream_logits(x).sum(1)

    def predict(self, x: Tensor) -> Tensor:
        """Return the predicted classes; for a stochastic model, the majority vote of several passes.

        A sample whose logits are not finite gets `NO_PREDICTION`.
        """
        with fork_seeded_rng("verdict"):
            votes = [predict_classes(self.predict_logits(x)) for _ in range(VOTE_COUNT if self.is_stochastic else 1)]
        return torch.stack(votes).mode(0).values

    @cached_property
    def is_stochastic(self) -> bool:
        """Whether two passes over the same inputs differ."""
        if not self.classifier.has_third_party_code:
            return False
        x = self.domain.get_input_statistics()[0].repeat_interleave(8, dim=0)
        with fork_seeded_rng("repeats"):
            return not torch.allclose(self.predict_logits(x), self.predict_logits(x), atol=1e-5, equal_nan=True)

    def _run_forward(self, forward: Forward, x: Tensor) -> Tensor:
        is_original = self.module is self.classifier.module
        with (
            use_eval_mode(self.module) if is_original else nullcontext(),
            disable_cudnn() if self.is_recurrent else nullcontext(),
            autocast(self.device, self.dtype),
            disable_tf32(),
        ):
            return forward(x).float()


Model = Classifier | InferenceModel


def optimize_for_inference(
    model: Model, example: Tensor | None = None, precision: Precision = "auto", *, verify_gradient: bool = True
) -> InferenceModel:
    """Derive the fastest copy of `model` that computes the same function. `model` is not modified.

    A third-party module's copy is compared with it. If they disagree in bfloat16 and in float32, it runs as it is.

    Args:
        model: A classifier. An inference model is returned unchanged.
        example: Inputs whose first two serve for the comparison; the domain's mean input by default.
        precision: "auto" uses bfloat16 where the hardware has it.
        verify_gradient: Whether the comparison covers input gradients as well as logits.

    Raises:
        FeintError: If the model has no gradients, is on an unsupported device, or fails on the example.
    """
    if isinstance(model, InferenceModel):
        return model
    check_surrogate(model)
    model_device = get_module_device(model)
    if model_device.type not in ("cpu", "cuda"):
        raise FeintError(
            f"The model must be on the CPU or a CUDA device, got '{model_device}'. Call model.cpu() first."
        )
    device = get_default_device() if model_device.type == "cpu" else model_device
    dtype = get_compute_dtype(device, precision)
    if not model.has_third_party_code:
        return InferenceModel(model, make_fused_copy(model.module, torch.empty(0, device=device), dtype), device, dtype)
    example = model.domain.get_input_statistics()[0] if example is None else example[:2].detach()
    example = model.domain.resize_inputs(example)
    original = InferenceModel(model, model.module, model_device, torch.float32)
    expected = _compute_outputs(original, example, verify_gradient)
    if dtype == torch.bfloat16:
        with model.wrap_errors(example[:1]), use_eval_mode(model.module), fork_seeded_rng("count"):
            if count_multiply_adds(model.module, example[:1].to(model_device)) < MIN_BFLOAT16_MULTIPLY_ADDS:
                dtype = torch.float32
    for candidate_dtype in dict.fromkeys([dtype, torch.float32]):
        # A module that cannot be copied, or that relies on a memory layout, runs as it is.
        with suppress(Exception), fork_seeded_rng("fold"):
            module = make_fused_copy(model.module, example[:1].to(device), candidate_dtype)
            fused = InferenceModel(model, module, device, candidate_dtype)
            if _are_outputs_close(_compute_outputs(fused, example, verify_gradient), expected, candidate_dtype):
                return fused
    return original


def check_surrogate(model: object) -> None:
    """Raise `FeintError` unless `model` is a classifier, or an inference model, that has gradients."""
    if not isinstance(model, Model) and not hasattr(model, "predict_logits"):
        raise FeintError(
            f"Expected a feint.Classifier, got a {type(model).__name__}. Wrap the model first: "
            "feint.Classifier(module, domain=data.domain)."
        )
    if not isinstance(model, Model) or not get_classifier(model).is_differentiable:
        name = getattr(model, "reference", None) or "The model"
        raise FeintError(f"{name} only predicts and has no gradients, so it can be a victim but not a surrogate.")


def as_model_list(model: Model | Sequence[Model]) -> list[Model]:
    """Return an ensemble's members, or one model, as a list."""
    return list(model) if isinstance(model, Sequence) else [model]


def get_classifier(model: Model) -> Classifier:
    """Return `model`, or the classifier that it is derived from."""
    return model.classifier if isinstance(model, InferenceModel) else model


def compute_input_gradient(objective: Tensor, x: Tensor) -> Tensor:
    """Return the gradient of `objective.sum()` at `x`; zero if the model ignores or detaches its input."""
    if not objective.requires_grad:
        return torch.zeros_like(x)
    with disable_tf32():
        return torch.autograd.grad(objective.sum(), x, materialize_grads=True)[0]


def _is_recurrent(module: nn.Module) -> bool:
    return module.is_recurrent if isinstance(module, FileModule) else isinstance(module, nn.RNNBase)


def _compute_outputs(model: InferenceModel, example: Tensor, with_gradient: bool) -> tuple[Tensor, Tensor]:
    x = example.to(model.device, copy=True).requires_grad_(with_gradient)
    with torch.set_grad_enabled(with_gradient), fork_seeded_rng("check"), model.classifier.wrap_errors(x):
        logits = model(x.clone())
        gradient = compute_input_gradient(logits[:, 0], x)
    return logits.detach().cpu().nan_to_num(0, 0, 0), gradient.cpu().nan_to_num(0, 0, 0)


def _are_outputs_close(actual: tuple[Tensor, Tensor], expected: tuple[Tensor, Tensor], dtype: torch.dtype) -> bool:
    # A distance of 0.6 between unit vectors is a cosine of 0.82.
    logit_tolerance, gradient_tolerance = (0.1, 0.6) if dtype == torch.bfloat16 else (1e-3, 0.1)
    logit_scale = (expected[0] - expected[0].mean(1, keepdim=True)).norm()
    gradient_error = (normalize_l2(actual[1]) - normalize_l2(expected[1])).flatten(1).norm(dim=1).max()
    return bool(
        (actual[0] - expected[0]).norm() <= logit_tolerance * logit_scale and gradient_error <= gradient_tolerance
    )
