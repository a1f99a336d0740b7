"""`feint evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from feint.cli.options import (
    ChecksOption,
    DataOverridesOption,
    FileArgument,
    InputLayoutsOption,
    JsonOption,
    ModelsOption,
    SamplesOption,
    SeedOption,
    TrustModelCodeOption,
    make_model_specs,
    parse_overrides,
)
from feint.errors import FeintError


def evaluate(
    file: FileArgument,
    model: ModelsOption,
    data: Annotated[Path | None, Option(help="For a universal perturbation: data whose test split to score.")] = None,
    samples: SamplesOption = None,
    target: Annotated[int | None, Option(min=0, help="The class that a published perturbation aims at.")] = None,
    channel_order: Annotated[
        Literal["rgb", "bgr"] | None, Option(help="Of a published image perturbation; rgb by default.")
    ] = None,
    seed: SeedOption = 0,
    data_overrides: DataOverridesOption = None,
    input_layouts: InputLayoutsOption = None,
    trust_model_code: TrustModelCodeOption = False,
    checks: ChecksOption = True,
    as_json: JsonOption = False,
) -> None:
    """Score an attack's output, or a universal perturbation, on victims."""
    from feint.evaluation.attack_file import AttackFile, is_attack_file
    from feint.progress import showing_progress
    from feint.report.summary import list_notes, print_results
    from feint.workflows.evaluate import evaluate_attack_file, evaluate_perturbation_file

    specs = make_model_specs(model, input_layouts, trust_model_code)
    with showing_progress():
        if is_attack_file(file):
            if (samples, target, channel_order) != (None, None, None):
                raise FeintError(f"{file} holds its own samples. Leave out --samples, --target and --channel-order.")
            results = evaluate_attack_file(AttackFile.load(file), specs, checks=checks)
        elif data is None:
            raise FeintError("A universal perturbation is scored on data. Pass --data.")
        else:
            results = evaluate_perturbation_file(
                file,
                specs,
                data,
                parse_overrides(data_overrides),
                sample_count=samples,
                target=target,
                channel_order=channel_order,
                seed=seed,
                checks=checks,
            )
    if as_json:
        rows = [record.to_row() for record in results.records]
        print(json.dumps({"file": str(file), "results": rows, "notes": list_notes(results)}))
    else:
        print_results(results)
