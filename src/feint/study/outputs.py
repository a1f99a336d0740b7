"""A study's output directory. Does not import PyTorch."""

from collections.abc import Iterable
from pathlib import Path

from feint.errors import FeintError

RESULTS_FILE_NAME = "results.safetensors"
OUTPUT_FILE_NAMES = (RESULTS_FILE_NAME, "results.csv", "comparisons.csv", "tables.md", "tables.tex", "report.html")


def prepare_output_directory(directory: Path, force: bool, extra_names: Iterable[str] = ()) -> None:
    """Create a study's directory. A study may overwrite its own outputs, which its tasks can recreate, but no others.

    Raises:
        FeintError: If an output file exists in a directory that no study has used, and `force` is not set.
    """
    if not force and not (directory / "tasks").is_dir():
        for name in (*OUTPUT_FILE_NAMES, *extra_names):
            if (directory / name).exists():
                raise FeintError(f"{directory / name} exists, and is not a study's. Pass --force to overwrite it.")
    (directory / "tasks").mkdir(parents=True, exist_ok=True)
