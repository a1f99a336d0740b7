"""Detecting a data set's format and reading it. The built-in readers import PyTorch only after parsing the files."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from feint import registry
from feint.core.reader import Reader, ReadRequest
from feint.errors import FeintError, make_unknown_name_error, wrap_read_errors
from feint.skeleton.layout import LAYOUTS
from feint.storage.discovery import PathLike, list_files, validate_file

if TYPE_CHECKING:
    from feint.core.dataset import Dataset
    from feint.core.domain import Domain
    from feint.models.classifier import Classifier


def load_dataset(path: PathLike, *, like: "Classifier | Domain | None" = None, **options: Any) -> "Dataset":
    """Load a data set in any format that `feint list` shows. The format is detected from the files.

    Args:
        path: A file or a directory.
        like: A model or a domain whose input preparation sets the default options. For a model, the labels are also
            mapped to its class indices, and its training samples are removed from the test split. A model with a
            pipeline gets raw clips.
        **options: The format's options: `frames`, `preparation`, `protocol`, `joint_names` and `ignore` for skeletons,
            and `size` for images.

    Returns:
        The train, validation and test splits. Inputs are read from disk on demand.

    Raises:
        FeintError: If the format is unknown, or a file or an option is invalid.
    """
    data = read_dataset(path, like=like, **options)
    if not hasattr(like, "metadata"):
        return data
    from feint.loading.alignment import adapt_dataset

    return adapt_dataset(data, cast("Classifier", like))


def read_dataset(
    path: PathLike, *, like: "Classifier | Domain | list[Classifier] | None" = None, **options: Any
) -> "Dataset":
    """Load a data set as `load_dataset` does, but with its own class indices and all of its samples.

    If `like` is a list of models, the first sets the default options. If any has a pipeline, the clips are raw.
    """
    path = Path(path).expanduser()
    with wrap_read_errors(path, "a data set", (OSError, RuntimeError)):  # RuntimeError: a symbolic link loop
        if not path.is_dir():
            validate_file(path)
        files = list_files(path)
    for name, reader in _rank_readers(files):
        if selected_files := reader.select_files(path, files):
            models = like if isinstance(like, list) else [] if like is None else [like]
            domain, training_metadata = _describe_expected_data(name, models, options.get("preparation") == "none")
            options = _resolve_options(name, reader, options, _find_defaults(name, domain, training_metadata))
            return reader.read(
                ReadRequest(name, path, selected_files, options, training_metadata, _hash_plugin(name), domain)
            )
    raise FeintError(f"{path} is not in a known format. Expected one of: {', '.join(registry.READERS)}.")


def restore_domain(description: dict[str, Any]) -> "Domain":
    """Rebuild a domain from its `model_dump`, as stored in an artifact."""
    return registry.DOMAINS.load_component(description["kind"])(**description)


def _rank_readers(files: list[Path]) -> list[tuple[str, Reader]]:
    """Sort plug-ins before built-in readers. Within each, preferred readers come first, then registry order applies."""
    readers = [(name, registry.READERS.load_component(name)) for name in registry.READERS]
    for name, reader in readers:
        if not isinstance(reader, Reader):
            raise FeintError(
                f"Expected data format '{name}' ({registry.READERS[name].reference}) to be a feint.Reader, "
                f"got {type(reader).__name__}."
            )
    return sorted(
        readers, key=lambda item: (registry.READERS[item[0]].distribution is None, not item[1].is_preferred(files))
    )


def has_pipeline(model: object) -> bool:
    """Return whether `model` takes raw clips and preprocesses them itself."""
    from feint.skeleton.pipeline_model import PipelineClassifier  # imports PyTorch

    return isinstance(model, PipelineClassifier)


def _describe_expected_data(
    format_name: str, models: Sequence[Any], is_raw: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the serialized domain that `models`, or domains, expect, and the description of their training data.

    The clips are raw if `is_raw`, or if any model has a pipeline.
    """
    if not models:
        return {}, {}
    is_raw = is_raw or any(map(has_pipeline, models))
    if is_raw:  # whatever the order of the models, prefer one that records how this format was read
        models = sorted(
            models, key=lambda model: (_get_training_metadata(model).get("format") != format_name, has_pipeline(model))
        )
    domains = [getattr(model, "domain", model).model_dump(exclude_none=True) for model in models]
    expected_domain = dict(domains[0])
    if is_raw:
        # Only a model that was trained on raw clips, and has no pipeline, needs them padded to a given length.
        fixed_lengths = [
            domain["frames"]
            for model, domain in zip(models, domains, strict=True)
            if domain.get("preparation") == "none" and not has_pipeline(model)
        ]
        expected_domain.pop("frames", None)
        expected_domain |= {"preparation": "none"} | ({"frames": fixed_lengths[0]} if fixed_lengths else {})
    if has_pipeline(models[0]):  # it converts from any image unit and size, so its own say nothing about the files
        expected_domain = {name: value for name, value in expected_domain.items() if not name.startswith("image_")}
    return expected_domain, _get_training_metadata(models[0])


def _get_training_metadata(model: object) -> dict[str, Any]:
    return getattr(model, "metadata", {}).get("data", {})


def _find_defaults(
    format_name: str, expected_domain: dict[str, Any], training_metadata: dict[str, Any]
) -> dict[str, Any]:
    """Return the default options that a model's domain and training data define."""
    defaults = expected_domain | training_metadata
    defaults.pop("protocol", None)  # specific to the training format, so the reader decides whether it applies
    layout = defaults.pop("layout", None)
    if training_metadata.get("format") == format_name:  # for another format, a name would override what files state
        names = [name for name, named_layout in LAYOUTS.items() if named_layout.model_dump() == layout]
        defaults |= {"layout": names[0]} if names else {}
    return defaults


def _resolve_options(
    format_name: str, reader: Reader, options: dict[str, Any], defaults: dict[str, Any]
) -> dict[str, Any]:
    """Validate the names of the user's options, and add those of the `defaults` that the reader accepts."""
    options = {name: value for name, value in options.items() if (name, value) not in reader.implied_options.items()}
    for name, value in options.items():
        if not reader.accepts_option(name, value):
            raise make_unknown_name_error(f"option for {format_name} data,", name, reader.option_names)
    return {name: value for name, value in defaults.items() if reader.accepts_option(name, value)} | options


def _hash_plugin(format_name: str) -> str | None:
    """Hash a plug-in reader's code, so that editing it invalidates the clips that it has prepared."""
    registration = registry.READERS[format_name]
    if registration.distribution is None:
        return None
    from feint.storage.code_hash import hash_code  # imports PyTorch

    return hash_code(entry_module=registration.module_name)
