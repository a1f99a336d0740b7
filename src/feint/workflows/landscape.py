"""Measuring loss landscapes, and saving their grids."""

from collections.abc import Sequence
from pathlib import Path

from feint.core.dataset import Split
from feint.evaluation.landscape import Landscape
from feint.evaluation.results import FigureData
from feint.loading.alignment import AlignedModel
from feint.storage.artifact import Artifact


def measure_landscape(
    landscape: Landscape, model: AlignedModel, train: Split, checkpoint_path: Path | None = None
) -> FigureData:
    """Measure a model's landscape on training samples that are labeled with the shared class indices."""
    tensors = landscape.measure_losses(model.model, model.relabel(train), checkpoint_path)
    return FigureData("landscape", landscape.model_dump(mode="json") | {"title": Path(model.name).name}, tensors)


def save_grids(landscape: Landscape, references: Sequence[str], figures: Sequence[FigureData], path: Path) -> None:
    """Write each model's tensors to one file, prefixed by its index in `references`."""
    tensors = {f"{index}.{name}": x for index, figure in enumerate(figures) for name, x in figure.tensors.items()}
    Artifact("landscape", tensors, landscape.model_dump(mode="json") | {"models": list(references)}).save(path)
