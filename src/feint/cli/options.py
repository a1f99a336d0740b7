"""Options and arguments that several commands share."""

import sys
import tomllib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from feint.errors import FeintError
from feint.report.escaping import strip_control_characters

if TYPE_CHECKING:
    from feint.loading.models import ModelSpec

MODEL_HELP = (
    "A Feint, ONNX, torch.export or TorchScript file; timm:NAME, torchvision:NAME or hf:NAME; or "
    "package.module:function."
)
FileArgument = Annotated[
    Path, Argument(help="The output of `feint attack` or `feint universal`, or a published .npy, .mat or .pth.")
]
MethodArgument = Annotated[str, Argument(help="A name from `feint list`, or package.module:Class.")]
NetworkArgument = Annotated[str, Argument(help="A network from `feint list models`.")]
ModelsOption = Annotated[list[str], Option(help=f"{MODEL_HELP} Repeatable.")]
InputLayoutsOption = Annotated[
    list[str] | None,
    Option(
        "--input-layout",
        metavar="AXES",
        help="The axes that your model takes, such as NHWC, NTVC or 'N,T,V*C'. Once, or once for each model, with auto "
        "for one to infer.",
    ),
]
TrustModelCodeOption = Annotated[
    bool, Option("--trust-model-code", help="Load torch.export and TorchScript files, which can run arbitrary code.")
]
DataOption = Annotated[Path, Option(help="A data set; its format is recognized from the files.")]
DataOverridesOption = Annotated[
    list[str] | None,
    Option(
        "--data-set",
        metavar="KEY=VALUE",
        help="How to read it: frames, preparation, protocol, ignore, joint_names, size.",
    ),
]
OutputOption = Annotated[Path, Option(help="The file to write.")]
ForceOption = Annotated[bool, Option("--force", help="Overwrite existing output.")]
JsonOption = Annotated[bool, Option("--json", help="Print only JSON.")]
EpsOption = Annotated[str, Option(help="The budget in the data's units, such as 0.01 or 8/255.")]
NormOption = Annotated[str, Option(help="linf or l2.")]
SeedOption = Annotated[int, Option(help="Seeds every random choice.")]
SamplesOption = Annotated[int | None, Option(min=1, help="Use one seeded subset of the test split.")]
ChecksOption = Annotated[bool, Option(help="Stop if a model is near chance on the clean data.")]
OverridesOption = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any other option. Repeatable.")
]


def parse_overrides(pairs: Iterable[str] | None, **named_values: Any) -> dict[str, Any]:
    """Read KEY=VALUE pairs, each value as TOML or else as text, and add whichever of `named_values` are not None."""
    overrides = {name: value for name, value in named_values.items() if value is not None}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise FeintError(f"Expected KEY=VALUE, got '{pair}'.")
        overrides[key.strip()] = value
        with suppress(tomllib.TOMLDecodeError, RecursionError):
            overrides[key.strip()] = tomllib.loads(f"value = {value}")["value"]
    return overrides


def make_model_specs(
    references: Sequence[str], input_layouts: Sequence[str] | None, trust_model_code: bool
) -> list["ModelSpec"]:
    """Pair each --model with its --input-layout."""
    from feint.loading.models import ModelSpec
    from feint.models.adapter import AUTO_LAYOUT

    layouts = list(input_layouts or [AUTO_LAYOUT])
    if len(layouts) not in (1, len(references)):
        raise FeintError(
            f"Expected --input-layout once, or once for each of the {len(references)} models, got {len(layouts)}."
        )
    specs = [
        ModelSpec(reference, layout, trust_model_code, is_layout_shared=len(layouts) < len(references))
        for reference, layout in zip(references, layouts * len(references), strict=False)
    ]
    if len(set(specs)) > len(set(references)):
        raise FeintError("Expected one --input-layout for each model, got several for a --model that is repeated.")
    return specs


def print_note(message: str) -> None:
    """Print a line to standard error, without control characters."""
    print(strip_control_characters(message), file=sys.stderr)
