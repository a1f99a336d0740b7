"""Writing adversarial images as 8-bit PNG files within their budget."""

import csv
import io
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from feint.core.budget import Budget
from feint.names import escape_formula
from feint.storage.atomic import write_atomically, write_text


def list_export_names(paths: Sequence[str]) -> list[str]:
    """Return unique PNG names. Each includes its source's suffix, and its index if the name still collides."""
    names = [Path(path).name for path in paths]
    counts = Counter(name.lower() for name in names)
    return [f"{name}.png" if counts[name.lower()] == 1 else f"{name}.{i}.png" for i, name in enumerate(names)]


def round_to_levels(clean: Tensor, adversarial: Tensor, budget: Budget) -> Tensor:
    """Return the nearest 8-bit images to `adversarial` that lie within `budget` of the 8-bit images `clean`."""
    clean_levels = (255 * clean).round()
    change = (255 * adversarial.double() - clean_levels).flatten(1)
    limit = 255 * budget.eps * (1 + 1e-9)
    rounded = change.round().clamp(-math.floor(limit), math.floor(limit))
    for row in (budget.compute_norm(rounded) > limit).nonzero().flatten():
        # L2 budgets only: round toward zero the elements with the least added error per unit of squared norm.
        magnitude, exact = rounded[row].abs(), change[row].abs()
        saving = (2 * magnitude - 1).clamp_min(0)
        order = ((1 + 2 * (exact - magnitude)) / saving).where(saving > 0, torch.inf).argsort(stable=True)
        excess = magnitude.square().sum() - limit**2
        lowered = order[: int((saving[order].cumsum(0) < excess).sum()) + 1]
        rounded[row, lowered] -= rounded[row, lowered].sign()
    images = (clean_levels + rounded.view_as(clean_levels).float()).clamp(0, 255) / 255
    # The difference of two levels can exceed the budget in its last bit.
    return budget.add_perturbation(clean, images - clean, torch.ones_like(clean, dtype=torch.bool), (0, 1))


def write_png_files(batches: Iterable[Tensor], paths: Sequence[Path]) -> None:
    """Write batches of images in [0, 1], one file for each image."""
    for image, path in zip(chain.from_iterable(batches), paths, strict=True):
        with write_atomically(path) as temporary_path:
            Image.fromarray((255 * image).round().byte().permute(1, 2, 0).numpy()).save(temporary_path)


def write_label_table(path: Path, file_names: Sequence[str], labels: Sequence[str]) -> None:
    """Write the table that makes the image files beside `path` a labeled test split."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["file", "label", "split"])
    for file_name, label in zip(file_names, labels, strict=True):
        # Unlike an apostrophe, "./" keeps a spreadsheet from reading a formula and still names the file.
        writer.writerow([file_name if file_name[0].isalnum() else f"./{file_name}", escape_formula(label), "test"])
    write_text(path, text.getvalue())
