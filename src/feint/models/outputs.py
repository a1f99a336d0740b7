"""Finding the logits in what a user's module returns."""

from collections.abc import Mapping

import torch
from torch import Tensor

from feint.errors import FeintError

LOGIT_KEYS = ("logits", "logit", "cls_score", "out", "output")  # in order of preference
PROBABILITY_EPSILON = 1e-7


class AmbiguousOutputError(FeintError):
    """Several outputs of a module may be its logits."""


def collect_scores(output: object, sample_count: int, key: str = "") -> dict[str, Tensor]:
    """Return each floating-point tensor in `output` that has one row for each sample, as (N, columns).

    Keys are paths through dicts and tuples, such as "logits" or "1.0". A bare tensor has the key "".
    """
    if isinstance(output, Tensor):
        has_rows = torch.atleast_1d(output).shape[0] == sample_count and all(size == 1 for size in output.shape[2:])
        return {key: output.reshape(sample_count, -1)} if has_rows and output.is_floating_point() else {}
    if isinstance(output, Mapping):
        items = list(output.items())
    elif isinstance(output, tuple | list):
        items = list(zip(getattr(output, "_fields", range(len(output))), output, strict=True))
    else:
        items = [(name, getattr(output, name)) for name in LOGIT_KEYS if hasattr(output, name)]
    scores: dict[str, Tensor] = {}
    for name, item in items:
        scores |= collect_scores(item, sample_count, f"{key}.{name}" if key else str(name))
    return scores


def choose_output_key(scores: Mapping[str, Tensor], class_count: int | None, name: str) -> str:
    """Return the key of the logits among the result of `collect_scores`.

    This is a conventional name, or the first output with a column for each class, or else the first output if no
    other is narrower.

    Raises:
        AmbiguousOutputError: If none of these rules applies. The message calls the model `name`.
    """
    widths = {key: tensor.shape[1] for key, tensor in scores.items()}
    matching = [key for key, width in widths.items() if width == class_count]
    matching += [key for key, width in widths.items() if (width, class_count) == (1, 2)]
    first_key = next(iter(widths))
    candidates = [key for key in LOGIT_KEYS if key in (matching or widths) or (key == "logits" and key in widths)]
    candidates += matching or ([first_key] if widths[first_key] == min(widths.values()) else [])
    if not candidates:
        shapes = ", ".join(f"'{key}' of shape (N, {width})" for key, width in widths.items())
        raise AmbiguousOutputError(
            f"{name} has several outputs that may be the logits: {shapes}. Return them alone or name them 'logits'."
        )
    return candidates[0]


def expand_binary_logits(scores: Tensor, is_probability: bool) -> Tensor:
    """Convert the (N, 1) logit or probability of class 1 to (N, 2) logits with the same softmax."""
    logit = scores.float().logit(PROBABILITY_EPSILON) if is_probability else scores
    return torch.cat([torch.zeros_like(logit), logit], dim=1)
