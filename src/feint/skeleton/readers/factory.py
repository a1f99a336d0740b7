"""Building a reader, with clip preparation and caching, from a function that parses skeleton files."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from feint.core.reader import FileSelector, Reader, ReadRequest
from feint.errors import FeintError
from feint.skeleton.cache import load_or_prepare_clips
from feint.skeleton.readers.base import DataOptions, ModelInputs, RawDataset

if TYPE_CHECKING:
    from feint.core.dataset import Dataset


def make_skeleton_reader(
    selector: FileSelector,
    read_raw: Callable[[Path, list[Path], DataOptions], RawDataset],
    option_names: tuple[str, ...] = ("frames", "preparation"),
    *,
    is_paper_prepared: bool = False,
    legacy_protocol: str | None = None,
) -> Reader:
    """Make a reader whose clips are validated, repaired, resampled, centered and cached.

    A cache entry is invalidated by a change to the selected files, to a plug-in's module or to what that imports.

    Args:
        selector: A regular expression for entire file names, or a function; see `Reader.selector`.
        read_raw: Called on a cache miss with the user's path, the selected files and the options.
        option_names: The fields of `DataOptions` that users can set for this format. Every format accepts
            `preparation="none"`.
        is_paper_prepared: Whether the clips already have the `paper` preparation, so that this value is accepted.
        legacy_protocol: The protocol to assume for a model that was trained on this format and records none.

    Returns:
        The object to register in the entry point group `feint.readers`.
    """

    def read_dataset(request: ReadRequest) -> "Dataset":
        options, training = DataOptions(**request.options), request.training_metadata
        # Under any protocol but the model's, its training clips would be in the test split.
        if training.get("format") == request.format and "protocol" in option_names and options.protocol is None:
            options = options.inherit_protocol(training.get("protocol") or legacy_protocol)
        elif "format" not in training:
            options = options.replace(checkpoint_protocol=training.get("protocol"))
        if "channels" in option_names and request.expected_domain.get("kind") == "skeleton":
            options = options.replace(model_inputs=ModelInputs.from_domain(request.expected_domain))

        def read_clips() -> RawDataset:
            raw = read_raw(request.path, request.files, options)
            if not isinstance(raw, RawDataset):
                raise FeintError(
                    f"Expected reader '{request.format}' to return a RawDataset, got {type(raw).__name__}."
                )
            return raw

        clips = load_or_prepare_clips(request, options, read_clips)
        from feint.skeleton.datasets import make_dataset  # imports PyTorch, so only after the files are validated

        return make_dataset(request.format, clips)

    implied_options = {"preparation": "paper"} if is_paper_prepared else {}
    return Reader(selector, read_dataset, option_names, implied_options, restricted_options={"preparation": "none"})
