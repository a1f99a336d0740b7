"""The options of an import, which an imported model records so that a check can name a corrected command."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PositiveFloat, field_validator

from feint import limits
from feint.config import Config
from feint.models.classifier import Classifier
from feint.skeleton.networks.streams import MAX_STREAM_COUNT

Name = Annotated[str, AfterValidator(lambda name: name.strip().lower().replace("_", "-"))]
REPEATED_FLAGS = {"streams": "--stream", "weights": "--weight"}


class ImportOptions(Config):
    """The arguments of `import_model`, which documents them."""

    display_name = "import"

    network: Annotated[str, AfterValidator(str.lower)]
    checkpoints: tuple[Path, ...] = Field(min_length=1, max_length=MAX_STREAM_COUNT)
    dataset: Name | None = None
    source: Name | None = None
    classes: str | Path | tuple[str, ...] | None = None
    layout: Name | None = None
    protocol: Annotated[str, AfterValidator(str.lower)] | None = None
    streams: tuple[Name, ...] = ()
    weights: tuple[Annotated[PositiveFloat, Field(allow_inf_nan=False)], ...] = ()
    pipeline: Name | None = None
    frames: int | None = Field(default=None, ge=1, le=limits.MAX_FRAMES)

    @field_validator("streams", mode="before")
    @classmethod
    def _wrap_single_stream(cls, streams: Any) -> Any:
        return [streams] if isinstance(streams, str) else streams

    def dump_without_directories(self) -> dict[str, Any]:
        """Return the options that were set, with file names in place of paths, since model files are shared."""
        classes = self.classes
        if isinstance(classes, str | Path) and "," not in str(classes):
            classes = Path(classes).name
        checkpoints = [path.name for path in self.checkpoints]
        return self.replace(checkpoints=checkpoints, classes=classes).model_dump(mode="json", exclude_defaults=True)

    def format_command(self) -> str:
        """Return the `feint import` command with these options."""
        words = ["feint", "import", self.network, *map(str, self.checkpoints)]
        for name, value in self.model_dump(exclude={"network", "checkpoints"}, exclude_defaults=True).items():
            if name in REPEATED_FLAGS:
                words += [word for item in value for word in (REPEATED_FLAGS[name], str(item))]
            else:
                words += [f"--{name}", ",".join(value) if isinstance(value, tuple) else str(value)]
        return shlex.join([*words, "--out", "MODEL.safetensors"])


def suggest_other_source(model: Classifier) -> str | None:
    """Return a phrase, to follow the model's name, with the command for the source that its keys also fit, if any."""
    record = model.metadata.get("checkpoint")
    if record is None or "pipeline" in record["options"] or record["source"] not in record["sources"][:-1]:
        return None
    if record["options"].get("dataset") == "hdm05":  # only RobustBenchHAR publishes checkpoints for it
        return None
    command = ImportOptions(**record["options"]).replace(source=record["sources"][-1]).format_command()
    return (
        f"was imported with the preprocessing of {record['source']}, and its keys also fit the network authors' own "
        f"files. For one of those, import it again: `{command}`"
    )
