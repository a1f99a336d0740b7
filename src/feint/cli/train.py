"""`feint train`."""

from typing import Annotated

from typer import Option

from feint.cli.options import (
    DataOption,
    DataOverridesOption,
    ForceOption,
    NetworkArgument,
    OutputOption,
    OverridesOption,
    SeedOption,
    parse_overrides,
)
from feint.storage.outputs import check_artifact_path

TRAINING_OPTIONS = ("rate", "batch_size", "precision")


def train(
    network: NetworkArgument,
    data: DataOption,
    out: OutputOption,
    defense: Annotated[str | None, Option(help="trades, beat or a plug-in; --set takes its options.")] = None,
    recipe: Annotated[
        str, Option(help="default, or paper: RobustBenchHAR's optimizer, without augmentation.")
    ] = "default",
    epochs: Annotated[int | None, Option(help="By default, the recipe's.")] = None,
    width: Annotated[float, Option(help="A factor on the number of channels.")] = 1.0,
    stream: Annotated[str, Option(help="joint, bone, joint-motion or bone-motion, joined by +; or both.")] = "joint",
    seed: SeedOption = 0,
    overrides: OverridesOption = None,
    data_overrides: DataOverridesOption = None,
    force: ForceOption = False,
) -> None:
    """Train a skeleton network. Run the same command again to resume."""
    check_artifact_path(out, force)

    from feint.loading.datasets import load_dataset
    from feint.loading.models import save_model
    from feint.progress import showing_progress
    from feint.training import distributed
    from feint.workflows.evaluate import measure_accuracy
    from feint.workflows.train import TrainingJob

    # With a defense, --set goes to it, except for the training options that have no flag.
    options = parse_overrides(overrides)
    defense_options = {name: options.pop(name) for name in list(options) if defense and name not in TRAINING_OPTIONS}
    flags = {"recipe": recipe, "epochs": epochs, "width": width, "stream": stream, "seed": seed, "defense": defense}
    job = TrainingJob(**flags | options | {"network": network.lower(), "defense_options": defense_options})
    job.make_defense()
    with distributed.init_process_group(), showing_progress():
        dataset = load_dataset(data, **parse_overrides(data_overrides))
        model = job.load_or_train(dataset)
        if distributed.get_rank_and_world_size()[0]:
            return
    save_model(model, out)
    print(f"Saved {out}. Test accuracy: {measure_accuracy(model, dataset.test)}.")
