"""`feint attack`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from feint.cli.options import (
    MODEL_HELP,
    ChecksOption,
    DataOption,
    DataOverridesOption,
    EpsOption,
    ForceOption,
    InputLayoutsOption,
    MethodArgument,
    NormOption,
    OutputOption,
    OverridesOption,
    SamplesOption,
    SeedOption,
    TrustModelCodeOption,
    make_model_specs,
    parse_overrides,
)
from feint.storage.outputs import check_artifact_path


def attack(
    method: MethodArgument,
    model: Annotated[list[str], Option(help=f"{MODEL_HELP} Repeat it for an ensemble.")],
    data: DataOption,
    eps: EpsOption,
    out: OutputOption,
    steps: Annotated[int | None, Option(help="The number of gradient steps; by default the method's.")] = None,
    samples: SamplesOption = None,
    target: Annotated[
        str | None, Option(help="A class to aim at; alone, a random other class for each sample.")
    ] = None,
    norm: NormOption = "linf",
    seed: SeedOption = 0,
    overrides: OverridesOption = None,
    data_overrides: DataOverridesOption = None,
    input_layouts: InputLayoutsOption = None,
    trust_model_code: TrustModelCodeOption = False,
    export: Annotated[Path | None, Option(help="Also write perturbed images to this directory, as PNG.")] = None,
    checks: ChecksOption = True,
    force: ForceOption = False,
) -> None:
    """Perturb test samples, each on its own, and save them beside the clean ones. Run it again to resume."""
    check_artifact_path(out, force)
    from feint.core.budget import make_budget
    from feint.loading.methods import make_attack
    from feint.progress import showing_progress
    from feint.report.summary import print_results
    from feint.workflows.attack import attack_to_file
    from feint.workflows.inputs import load_models_and_data

    budget, selected_method = (
        make_budget(norm, eps),
        make_attack(method, parse_overrides(overrides, steps=steps, seed=seed)),
    )
    specs = make_model_specs(model, input_layouts, trust_model_code)
    with showing_progress():
        inputs = load_models_and_data(specs, data, parse_overrides(data_overrides))
        results = attack_to_file(
            selected_method,
            inputs,
            budget,
            out,
            sample_count=samples,
            target=target,
            export_directory=export,
            checks=checks,
            force=force,
        )
    print_results(results)
    print(f"Saved {out}.")
