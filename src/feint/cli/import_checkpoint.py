"""`feint import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from feint.cli.options import ForceOption, NetworkArgument, OutputOption, print_note
from feint.storage.outputs import check_artifact_path


def import_checkpoint(
    network: NetworkArgument,
    checkpoints: Annotated[list[Path], Argument(help="A checkpoint, or one for each stream of an ensemble.")],
    out: OutputOption,
    dataset: Annotated[
        str | None, Option(help="The training data: ntu60, ntu120, hdm05, kinetics, nw-ucla or utd-mhad.")
    ] = None,
    source: Annotated[
        str | None, Option(help="robustbenchhar, official, pyskl or mmaction2. Inferred from the keys.")
    ] = None,
    classes: Annotated[
        str | None, Option(help="Your own class names: a file with one on each line, or a comma-separated list.")
    ] = None,
    layout: Annotated[str | None, Option(help="The joint layout, such as coco17, if the count is ambiguous.")] = None,
    protocol: Annotated[str | None, Option(help="The split that it was trained under, such as xview60.")] = None,
    stream: Annotated[
        list[str] | None, Option(help="joint, bone, joint-motion or bone-motion. Repeat it for each checkpoint.")
    ] = None,
    weight: Annotated[
        list[float] | None, Option(help="The factor on a stream's logits. Repeat it for each checkpoint.")
    ] = None,
    pipeline: Annotated[
        str | None, Option(help="A preprocessing other than the source's; none for inputs that are already prepared.")
    ] = None,
    frames: Annotated[int | None, Option(help="The number of frames of the network's input.")] = None,
    tasar_head: Annotated[list[Path] | None, Option(help="A head or SWAG file of TASAR. Repeatable.")] = None,
    beat_head: Annotated[list[Path] | None, Option(help="A head file of BEAT. Repeatable.")] = None,
    force: ForceOption = False,
) -> None:
    """Convert an official, pyskl, MMAction2 or RobustBenchHAR checkpoint, together with its preprocessing."""
    check_artifact_path(out, force)
    from feint.evaluation.import_checks import has_uncentered_statistics
    from feint.loading.checkpoints import describe_import, import_model
    from feint.loading.checkpoints_options import suggest_other_source
    from feint.loading.models import save_model

    model = import_model(
        network,
        checkpoints,
        dataset,
        source=source,
        classes=classes,
        layout=layout,
        protocol=protocol,
        streams=stream or (),
        weights=weight or (),
        pipeline=pipeline,
        frames=frames,
        tasar_heads=tasar_head or (),
        beat_heads=beat_head or (),
    )
    save_model(model, out)
    print(*describe_import(model), f"Saved {out}.", sep="\n")
    if (advice := suggest_other_source(model)) and has_uncentered_statistics(model):
        print_note(f"Warning: its input-norm statistics are those of uncentered coordinates. It {advice}.")
