"""`feint universal`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from feint.cli.options import (
    MODEL_HELP,
    ChecksOption,
    DataOverridesOption,
    EpsOption,
    ForceOption,
    InputLayoutsOption,
    MethodArgument,
    NormOption,
    OutputOption,
    OverridesOption,
    SeedOption,
    TrustModelCodeOption,
    make_model_specs,
    parse_overrides,
)
from feint.errors import FeintError
from feint.storage.outputs import check_artifact_path


def universal(
    method: MethodArgument,
    model: Annotated[str, Option(help=MODEL_HELP)],
    eps: EpsOption,
    out: OutputOption,
    data: Annotated[Path | None, Option(help="Fitting sees its training split. Data-free methods need none.")] = None,
    passes: Annotated[int | None, Option(help="The maximum number of gradient passes, counted per input.")] = None,
    target: Annotated[str | None, Option(help="The class to aim at, or a group such as 3,151-268.")] = None,
    classes: Annotated[str | None, Option(help="The source class or group that dt-uap and cd-uap attack.")] = None,
    select: Annotated[
        bool, Option("--select", help="Let a data-free method select its best result on --data.")
    ] = False,
    norm: NormOption = "linf",
    seed: SeedOption = 0,
    overrides: OverridesOption = None,
    data_overrides: DataOverridesOption = None,
    input_layouts: InputLayoutsOption = None,
    trust_model_code: TrustModelCodeOption = False,
    checks: ChecksOption = True,
    force: ForceOption = False,
) -> None:
    """Fit one perturbation, or one generator, for all inputs. Run the same command again to resume."""
    check_artifact_path(out, force)
    from feint.core.budget import make_budget
    from feint.loading.alignment import align_without_data
    from feint.loading.methods import make_universal_attack
    from feint.loading.models import load_from_spec
    from feint.progress import showing_progress
    from feint.report.summary import print_results
    from feint.workflows.inputs import load_models_and_data
    from feint.workflows.universal import fit_to_file, resolve_class_groups

    budget = make_budget(norm, eps)
    if target == "random":
        raise FeintError("A universal perturbation needs one target for all inputs, such as --target 3.")
    specs = make_model_specs([model], input_layouts, trust_model_code)
    with showing_progress():
        if data is None:
            inputs = align_without_data(model, load_from_spec(specs[0]))
        else:
            inputs = load_models_and_data(specs, data, parse_overrides(data_overrides), needs_labels=False)
        options = parse_overrides(overrides, passes=passes, seed=seed, target=target, classes=classes)
        perturbation, results = fit_to_file(
            make_universal_attack(method, resolve_class_groups(options, inputs.resolve_class)),
            inputs.models[model],
            None if data is None else inputs.data,
            budget,
            out,
            select=select,
            checks=checks,
        )
    print_results(results)
    print(f"Saved {out} after {perturbation.metadata['gradient_passes']:,} gradient passes.")
