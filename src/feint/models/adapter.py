"""Adapting a module's inputs and outputs to Feint's: axis order, batch size and the form of the logits."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from feint.core.dataset import Split
from feint.core.domain import Domain
from feint.errors import FeintError, summarize_exception
from feint.models.hooks import use_eval_mode
from feint.models.input_layout import BATCH_AXIS, InputLayout, list_layouts
from feint.models.outputs import choose_output_key, collect_scores, expand_binary_logits
from feint.runtime.device import get_module_device
from feint.runtime.rng import PerSampleRNG, fork_seeded_rng

AUTO_LAYOUT = "auto"
DECISION_SAMPLE_COUNT = 64
DECISION_BATCH_SIZE = 8
DECISION_P_VALUE = 1e-3
MAX_LISTED_LAYOUTS = 12
SIGMOID_PROBE_SCALES = (1, -1, 3, -3, 10, -10, 1000, -1000)

SizeRange = tuple[int, int | None]
"""The minimum and maximum size of an axis; None for no maximum."""


class FileModule(nn.Module):
    """A module that was loaded from an ONNX, torch.export or TorchScript file.

    Attributes:
        file_hash: A hash of the file's contents, and of any files that it refers to.
        input_sizes: The sizes that the file declares for each input axis, or None if it declares no shape.
        is_recurrent: Whether its graph has a recurrent layer.
        is_differentiable: Whether it has gradients.
    """

    file_hash: str
    input_sizes: Sequence[SizeRange] | None = None
    is_recurrent = False
    is_differentiable = True


class AdaptedModule(nn.Module):
    """Maps batches in Feint's order, of any size, to logits of shape (N, classes).

    Attributes:
        model: The user's module.
        layout: The axes that it takes; None passes batches unchanged.
        batch_sizes: The batch sizes that it takes. Other batches are split and padded.
        output_key: Which result of `collect_scores` holds the logits.
        is_probability: Whether a single output is the probability of class 1, and not its logit.
        returns_logits: Whether the module's last output was a bare tensor of shape (N, classes).
    """

    def __init__(self, model: nn.Module, layout: InputLayout | None, batch_sizes: SizeRange) -> None:
        super().__init__()
        self.model, self.layout, self.batch_sizes, self.training = model, layout, batch_sizes, model.training
        self.output_key, self.is_probability, self.returns_logits = "", False, False

    def forward(self, x: Tensor) -> Tensor:
        scores = self.compute_scores(x)[self.output_key]
        return expand_binary_logits(scores, self.is_probability) if scores.shape[1] == 1 else scores

    def compute_scores(self, x: Tensor) -> dict[str, Tensor]:
        """Return every output that may be the logits of `x`; raise `ValueError` if there is none."""
        minimum, maximum = self.batch_sizes
        results = []
        for batch in x.split(maximum or len(x)):
            padded = torch.cat([batch, batch[-1:].expand(max(minimum - len(batch), 0), *batch.shape[1:])])
            output = self.model(self.layout.rearrange_inputs(padded) if self.layout else padded)
            self.returns_logits = isinstance(output, Tensor) and output.ndim == 2 and output.shape[1] > 1
            if not (scores := collect_scores(output, len(padded))):
                actual = f"shape {tuple(output.shape)} of {output.dtype}" if isinstance(output, Tensor) else "none"
                raise ValueError(f"expected floating-point logits of shape ({len(padded)}, classes), got {actual}")
            results.append({key: tensor[: len(batch)] for key, tensor in scores.items()})
        return {key: torch.cat([result[key] for result in results]) for key in results[0]}


Probe = tuple[AdaptedModule, dict[str, Tensor]]
"""An adapter in whose layout the module runs, and its scores of the probe inputs."""


class LayoutMismatchError(FeintError):
    """A module fails on a domain's inputs in every layout that was tried."""


@dataclass
class AdapterBuilder:
    """Finds how a module must be called, by running it on probe inputs.

    Attributes:
        module: The user's module. It is not modified.
        domain: The inputs that it will get.
        name: What messages call it.
        class_count: The expected number of logits, if it is known.
        samples: Samples, labeled with the module's class indices, that may decide between layouts.
        notes: Filled with what was inferred, as phrases to follow the model's name.
    """

    module: nn.Module
    domain: Domain
    name: str = "The model"
    class_count: int | None = None
    samples: Split | None = None
    notes: list[str] = field(default_factory=list)

    def adapt_module(self, input_layout: str = AUTO_LAYOUT, output_key: str | None = None) -> nn.Module:
        """Return the module itself if it follows Feint's conventions, and otherwise an `AdaptedModule`.

        Args:
            input_layout: The axes that the module takes, or "auto" to infer them.
            output_key: The output that an earlier call chose; by default it is inferred.

        Raises:
            LayoutMismatchError: If the module runs in no layout.
            FeintError: If `input_layout` is invalid, or several layouts or outputs fit.
        """
        if input_layout.lower() == AUTO_LAYOUT:
            preferred, alternatives = None, list_layouts(self.domain)
        else:
            preferred = InputLayout.from_text(input_layout, self.domain)
            alternatives = [preferred.to_grayscale()] if self.domain.has_color_channels else []
            preferred = None if preferred == InputLayout.from_domain(self.domain) else preferred
        with torch.no_grad(), use_eval_mode(self.module), fork_seeded_rng("probe"):
            try:
                adapter, scores = self._probe_layout(preferred)
            except LayoutMismatchError:
                if not (fitting := self._list_fitting_layouts(alternatives)):
                    raise
                adapter, scores = self._choose_layout(fitting)
            self._choose_output(adapter, scores, output_key)
        is_plain = adapter.layout is None and adapter.returns_logits and not isinstance(self.module, FileModule)
        return self.module if is_plain else adapter

    def _probe_layout(self, layout: InputLayout | None) -> Probe:
        x = make_probe_inputs(self.domain).to(get_module_device(self.module))
        shape = layout.get_shape(x.shape) if layout else tuple(x.shape)
        batch_axis = layout.groups.index(BATCH_AXIS) if layout else 0
        sizes = self.module.input_sizes if isinstance(self.module, FileModule) else None
        if sizes is not None and not _accepts_shape(sizes, shape, batch_axis):
            declared = ", ".join(str(low) if low == high else "any" for low, high in sizes)
            raise LayoutMismatchError(
                f"{self.name} takes inputs of shape ({declared}), and the data give {shape} in the layout "
                f"{layout or InputLayout.from_domain(self.domain)}. Check --input-layout, and the data's size, such as "
                "--data-set frames=N."
            )
        candidates: list[SizeRange] = [(1, None) if sizes is None else sizes[batch_axis]]
        if sizes is None and isinstance(self.module, FileModule):
            candidates.append((1, 1))  # tracing may have fixed the batch size, without declaring it
        errors = []
        for batch_sizes in candidates:
            adapter = AdaptedModule(self.module, layout, batch_sizes)
            try:
                with fork_seeded_rng("probe"):
                    return adapter, adapter.compute_scores(x)
            except (torch.OutOfMemoryError, torch.AcceleratorError):
                raise
            except Exception as error:  # the user's own code
                errors.append(error)
        raise LayoutMismatchError(
            f"{self.name} fails on inputs of shape {shape}: {summarize_exception(errors[0])}"
        ) from errors[0]

    def _list_fitting_layouts(self, layouts: list[InputLayout]) -> list[Probe]:
        """Return the layouts in which the module runs. Of those that give equal outputs, only the first is kept."""
        fitting: list[Probe] = []
        for layout in layouts:
            try:
                adapter, scores = self._probe_layout(layout)
            except LayoutMismatchError:
                continue
            if not any(_are_scores_equal(scores, other) for _, other in fitting):
                fitting.append((adapter, scores))
        return fitting

    def _choose_layout(self, fitting: list[Probe]) -> Probe:
        index = 0 if len(fitting) == 1 else self._decide_by_accuracy(fitting)
        if index is None:
            names = [f"'{adapter.layout}'" for adapter, _ in fitting]
            remainder = f" and {len(names) - MAX_LISTED_LAYOUTS} more" if len(names) > MAX_LISTED_LAYOUTS else ""
            raise FeintError(
                f"{self.name} runs in several input layouts: {', '.join(names[:MAX_LISTED_LAYOUTS])}{remainder}. Name "
                "the one that it was trained with in --input-layout, or `input_layout` in a study or in Python."
            )
        reason = "the only one that fits" if len(fitting) == 1 else f"the most accurate of {len(fitting)} that fit"
        layout = fitting[index][0].layout
        channels = " (grayscale)" if layout and layout.is_grayscale else ""
        self.notes.append(f"is run with the input layout {layout}{channels}, {reason}")
        return fitting[index]

    def _decide_by_accuracy(self, fitting: list[Probe]) -> int | None:
        """Return the index of the layout that beats every other, and a constant prediction, in a paired sign test."""
        from scipy.stats import binom  # slow to import

        if self.samples is None or not len(self.samples) or not self.samples.is_labeled:
            return None
        samples = self.samples.sample(DECISION_SAMPLE_COUNT)
        batches = self.domain.resize_inputs(samples.x).to(get_module_device(self.module)).split(DECISION_BATCH_SIZE)
        rows = []
        for adapter, scores in fitting:
            AdapterBuilder(self.module, self.domain, self.name, self.class_count)._choose_output(adapter, scores, None)
            rows.append(torch.cat([adapter(batch).argmax(1).cpu() for batch in batches]) == samples.y)
        best = max(range(len(rows)), key=lambda index: int(rows[index].sum()))
        for rival in [*rows[:best], *rows[best + 1 :], samples.y == samples.y.mode().values]:
            win_count, loss_count = int((rows[best] & ~rival).sum()), int((rival & ~rows[best]).sum())
            if binom.cdf(loss_count, win_count + loss_count, 0.5) > DECISION_P_VALUE:
                return None
        return best

    def _choose_output(self, adapter: AdaptedModule, scores: dict[str, Tensor], output_key: str | None) -> None:
        key = choose_output_key(scores, self.class_count, self.name) if output_key is None else output_key
        adapter.output_key = key
        if key != "logits" and not all(torch.equal(scores[key], other) for other in scores.values()):
            self.notes.append(f"has several outputs, of which '{key}' is taken as its logits")
        if scores[key].shape[1] > 1:
            return
        # Inputs far outside the data drive a logit out of [0, 1], and a sigmoid to the ends of that range.
        x = make_probe_inputs(self.domain).to(get_module_device(self.module))
        mean = self.domain.get_input_statistics()[0].to(x.device)
        values = torch.cat([adapter.compute_scores(mean + scale * (x - mean))[key] for scale in SIGMOID_PROBE_SCALES])
        low, high = map(float, values.aminmax())
        if low >= 0 and high <= 1:
            adapter.is_probability = high - low > 0.5 or low < 1e-4 or high > 1 - 1e-4
            meaning = "the probability of class 1" if adapter.is_probability else "a logit; remove any last sigmoid"
            self.notes.append(f"has one output that stays in [0, 1], which is taken as {meaning}")


def make_probe_inputs(domain: Domain) -> Tensor:
    """Return two fixed inputs around the domain's mean."""
    mean, std = domain.get_input_statistics()
    return mean + std * PerSampleRNG(0, [0, 1]).sample_uniform(-1, 1, *domain.shape)


def _accepts_shape(sizes: Sequence[SizeRange], shape: tuple[int, ...], batch_axis: int) -> bool:
    return len(sizes) == len(shape) and all(
        axis == batch_axis or low <= size <= (high or size)
        for axis, ((low, high), size) in enumerate(zip(sizes, shape, strict=True))
    )


def _are_scores_equal(first: dict[str, Tensor], second: dict[str, Tensor]) -> bool:
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)
