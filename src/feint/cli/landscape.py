"""`feint landscape`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from feint.cli.options import (
    DataOverridesOption,
    ForceOption,
    InputLayoutsOption,
    ModelsOption,
    OutputOption,
    OverridesOption,
    SeedOption,
    TrustModelCodeOption,
    make_model_specs,
    parse_overrides,
)
from feint.errors import FeintError
from feint.storage.outputs import check_output_path


def landscape(
    model: ModelsOption,
    data: Annotated[list[Path], Option(help="One data set for all models, or one for each.")],
    out: OutputOption = Path("landscape.png"),
    grid: Annotated[int | None, Option(help="Points along each axis.")] = None,
    samples: Annotated[int | None, Option(help="Training samples to average over.")] = None,
    move: Annotated[str | None, Option(help="Which weights vary: backbone, heads or both.")] = None,
    seed: SeedOption = 0,
    overrides: OverridesOption = None,
    data_overrides: DataOverridesOption = None,
    input_layouts: InputLayoutsOption = None,
    trust_model_code: TrustModelCodeOption = False,
    force: ForceOption = False,
) -> None:
    """Plot loss surfaces of plain, post-trained and dual-trained surrogates, and save their grids beside the plot."""
    grids_path = out.with_name(f"{out.stem}-grids.safetensors")
    for path in (out, grids_path):
        check_output_path(path, force)
    from feint.evaluation.landscape import Landscape
    from feint.progress import showing_progress
    from feint.report import figures
    from feint.storage.atomic import write_atomically
    from feint.workflows.inputs import load_models_and_data
    from feint.workflows.landscape import measure_landscape, save_grids

    if len(data) not in (1, len(model)):
        raise FeintError(f"Expected --data once, or once for each of the {len(model)} models, got {len(data)}.")
    if out.suffix.lower() != ".png":
        raise FeintError(f"Expected --out to end in .png, got {out.name}.")
    config = Landscape(**parse_overrides(overrides, grid=grid, samples=samples, move=move, seed=seed))
    landscapes = []
    specs = make_model_specs(model, input_layouts, trust_model_code)
    for name, spec, path in zip(model, specs, data * len(model), strict=False):
        with showing_progress():
            inputs = load_models_and_data([spec], path, parse_overrides(data_overrides))
            landscapes.append(measure_landscape(config, inputs.models[name], inputs.data.train))
        for variant, sharpness in zip(config.variants, landscapes[-1].tensors["sharpness"].tolist(), strict=True):
            print(f"{name}, {variant}: sharpness {sharpness:.4g}")
    save_grids(config, model, landscapes, grids_path)
    with write_atomically(out) as temporary_path:
        temporary_path.write_bytes(figures.plot_landscapes(landscapes))
    print(f"Saved {out} and {grids_path}.")
