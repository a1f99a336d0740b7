"""Exporting adversarial samples, universal perturbations and a study's models."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from feint.core.dataset import UNLABELED
from feint.errors import FeintError, make_unknown_name_error
from feint.evaluation.attack_file import SAMPLE_KEYS, AttackFile, is_attack_file
from feint.evaluation.study_catalog import StudyCatalog
from feint.image.domain import ImageDomain
from feint.image.export import list_export_names, round_to_levels, write_label_table, write_png_files
from feint.loading.perturbations import load_perturbation
from feint.skeleton.domain import SkeletonDomain
from feint.skeleton.writers.arrays import count_frames, describe_clip_arrays
from feint.skeleton.writers.base import RawClip, RawClips
from feint.skeleton.writers.formats import WRITERS, write_clips
from feint.storage.artifact import Artifact
from feint.storage.discovery import PathLike
from feint.storage.numpy_files import save_npy, save_npz
from feint.storage.output_directories import sanitize_relative_path, write_directory
from feint.storage.outputs import check_output_path
from feint.universal import Perturbation

FORMATS_BY_SUFFIX = {
    ".npz": "npz",
    ".npy": "npy",
    ".safetensors": "safetensors",
    ".pkl": "pyskl",
    ".pickle": "pyskl",
    ".csv": "csv-table",
}
FORMATS = ("npz", "npy", "safetensors", "png", *WRITERS, "source")


def export(
    path: PathLike,
    output_path: PathLike,
    *,
    format: str | None = None,
    attack: str | None = None,
    surrogate: str | None = None,
    eps: float | str | None = None,
    model: str | None = None,
    force: bool = False,
) -> list[str]:
    """Write adversarial samples or a universal perturbation in another format, or copy a model out of a study.

    Args:
        path: A file of `feint attack` or `feint universal`, or a study's output directory.
        output_path: The file to write, or the directory for `png`, `ntu`, `openpose` and `csv`.
        format: `npz`, `npy`, `safetensors`, `png`, `ntu`, `pyskl`, `openpose`, `csv`, `csv-table`, or `source` for
            the format of the attacked data. By default the suffix of `output_path` decides, else `source`.
        attack: Selects a study's result by the name of its attack or universal method.
        surrogate: Selects a study's result by its surrogate; "a+b" for an ensemble.
        eps: Selects a study's result by its budget, such as 0.01 or "8/255".
        model: The name of a model that the study trained, to export in place of a result.
        force: Whether existing files may be overwritten.

    Returns:
        Notes on what the format does not preserve, and on how to read it back.

    Raises:
        FeintError: If the selection is ambiguous, the format cannot hold the contents, or the output exists.
    """
    path, output_path = Path(path).expanduser(), Path(output_path).expanduser()
    contents = _load_contents(path, attack, surrogate, eps, model)
    format = _choose_format(format, output_path, contents)
    if format in FORMATS_BY_SUFFIX.values():
        output_path = _resolve_output_file(output_path, format)
        if output_path.resolve() == path.resolve():
            raise FeintError(f"Expected the output path to differ from the input, got {path} for both.")
        check_output_path(output_path, force)
    if isinstance(contents, AttackFile):
        return _export_samples(contents, output_path, format, force)
    if isinstance(contents, Perturbation):
        return _export_perturbation(contents, output_path, format)
    contents.save(output_path)
    return []


def _load_contents(
    path: Path, attack: str | None, surrogate: str | None, eps: float | str | None, model: str | None
) -> AttackFile | Perturbation | Artifact:
    has_selection = (attack, surrogate, eps) != (None, None, None)
    if not path.is_dir():
        if has_selection or model is not None:
            raise FeintError(f"--attack, --surrogate, --eps and --model select from a study, but {path} is a file.")
        return AttackFile.load(path) if is_attack_file(path) else load_perturbation(path)
    catalog = StudyCatalog.load(path)
    if model is None:
        return catalog.load_result(catalog.select_row(attack, surrogate, eps))
    if has_selection:
        raise FeintError("--model exports a trained model, so leave out --attack, --surrogate and --eps.")
    return catalog.load_model(model)


def _choose_format(name: str | None, output_path: Path, contents: AttackFile | Perturbation | Artifact) -> str:
    suffix = output_path.suffix.lower()
    suffix_format = FORMATS_BY_SUFFIX.get(suffix)
    if name is None and suffix_format is None and suffix[1:].isalpha() and not output_path.is_dir():
        raise FeintError(
            f"The suffix of {output_path} names no format. Use one of {', '.join(FORMATS_BY_SUFFIX)}, or a directory "
            "with --format."
        )
    name = (name or suffix_format or "source").lower()
    name = next((key for key, writer in WRITERS.items() if name in writer.reader_names), name)
    if name not in FORMATS:
        raise make_unknown_name_error("export format", name, FORMATS)
    if not isinstance(contents, AttackFile):
        is_model = isinstance(contents, Artifact)
        choices = ["safetensors"] if is_model else ["npz", "npy", "safetensors"]
        if suffix_format is None or name not in choices:
            kind = "model" if is_model else "universal perturbation"
            raise FeintError(f"A {kind} is exported as {' or '.join(f'.{c}' for c in choices)}, got {output_path}.")
    elif name == "source":
        name = _get_source_format(contents)
    if (name, suffix_format) == ("csv", "csv-table"):
        return "csv-table"
    if suffix_format not in (name, None):
        raise FeintError(
            f"The suffix of {output_path} is that of format '{suffix_format}', but the format is '{name}'."
        )
    return name


def _resolve_output_file(output_path: Path, format: str) -> Path:
    """Return `output_path` or, if it is a directory, a file in it: the user may not know what `source` writes."""
    suffix = next(suffix for suffix, name in FORMATS_BY_SUFFIX.items() if name == format)
    if output_path.suffix.lower() in FORMATS_BY_SUFFIX:
        return output_path
    if output_path.suffix and not output_path.is_dir():
        raise FeintError(f"Expected the output of format '{format}' to be a {suffix} file, got {output_path}.")
    return output_path / f"adversarial{suffix}"


def _get_source_format(file: AttackFile) -> str:
    source_format = file.metadata.get("data", {}).get("format") or "unknown"
    if source_format == "npz":
        return "npz"
    if isinstance(file.domain, ImageDomain):
        return "png"
    for name, writer in WRITERS.items():
        if source_format in writer.reader_names:
            return name
    raise FeintError(
        f"The samples of {file.path} are from data of format '{source_format}', which Feint does not write. Export "
        f"them as .npz, or choose a --format from: {', '.join(WRITERS)}."
    )


def _export_perturbation(perturbation: Perturbation, output_path: Path, format: str) -> list[str]:
    is_generator = perturbation.parameterization.config.kind != "direct"
    if format == "safetensors":
        perturbation.save(output_path)
        return []
    if format == "npz":
        artifact = perturbation.to_artifact()
        metadata = dict(artifact.metadata)
        arrays = {key: metadata.pop(key) for key in ("norm", "eps")} | {"metadata": json.dumps(metadata)}
        save_npz(output_path, {key: tensor.cpu() for key, tensor in artifact.tensors.items()} | arrays)
        note = (
            "This is a generator: 'delta' is only its output for the mean input, and the other arrays are its weights."
        )
        return [note] if is_generator else []
    if is_generator:
        raise FeintError("A generator computes a perturbation for each input, so one array cannot hold it. Use .npz.")
    delta = perturbation.delta.cpu()
    if not perturbation.domain.convert_published_array(delta, output_path, "rgb")[0].equal(delta):
        raise FeintError(
            f"The unit of this perturbation would be misread from a bare array in {output_path}. Use .npz."
        )
    save_npy(output_path, delta)
    omitted = {
        "the target classes": perturbation.metadata.get("target"),
        "the source classes": perturbation.metadata.get("classes"),
        "the inputs that it was fitted to": len(perturbation.fitted_to),
    }
    fields = ", ".join(["the budget", "the unit", *(name for name, value in omitted.items() if value)])
    return [f"An .npy file does not record: {fields}. An .npz file does."]


def _export_samples(file: AttackFile, output_path: Path, format: str, force: bool) -> list[str]:
    budget = file.budget
    for clean, adversarial in file.iterate_pairs():
        budget.check_perturbation(adversarial.double() - clean, file.path)
    if format == "png":
        return _write_images(file, output_path, force)
    if format in WRITERS:
        return write_clips(format, _make_raw_clips(file, format), output_path, force)
    if format == "safetensors":
        file.save(output_path)
    elif format == "npy":
        save_npy(output_path, file.adversarial)
    else:
        save_npz(output_path, _make_sample_arrays(file))
    return []


def _make_sample_arrays(file: AttackFile) -> dict[str, Any]:
    (labels, class_names), domain = file.restore_data_labels(), file.domain
    arrays = dict(zip(SAMPLE_KEYS, (file.clean, file.adversarial), strict=True)) | {
        "y_test": np.array(labels, np.int64),
        "names_test": file.sources.names,
        "class_names": class_names or None,
        "targets": file.targets,
        "norm": file.budget.norm,
        "eps": file.budget.eps,
        "metadata": json.dumps(dict(file.metadata)),
    }
    if isinstance(domain, SkeletonDomain):
        arrays |= describe_clip_arrays(domain) | {"lengths_test": np.array(_list_frame_counts(file, domain), np.int64)}
    return arrays


def _list_frame_counts(file: AttackFile, domain: SkeletonDomain) -> list[int]:
    if domain.preparation != "none":
        return [domain.frames] * len(file.labels)
    counts = chain.from_iterable(count_frames(adversarial) for adversarial in file.adversarial.read_chunks())
    # A recording may end in empty frames, which only its stored length tells from padding.
    return list(map(max, counts, file.sources.frame_counts or [1] * len(file.labels)))


def _list_names(file: AttackFile) -> list[str]:
    return list(file.sources.names or (f"sample{index:06}" for index in range(len(file.labels))))


def _make_raw_clips(file: AttackFile, format: str) -> RawClips:
    domain, data = file.domain, file.metadata.get("data", {})
    if not isinstance(domain, SkeletonDomain):
        raise FeintError(f"Format '{format}' holds skeleton clips, and {file.path} has none. Export it as .npz.")
    if domain.preparation != "none":
        raise FeintError(
            f"The clips of {file.path} are not raw (their preparation is '{domain.preparation or 'unknown'}'), so "
            f"a reader of {format} files would prepare them a second time. Export them as .npz, or repeat the attack "
            "with --data-set preparation=none."
        )
    (labels, class_names), frame_counts = file.restore_data_labels(), _list_frame_counts(file, domain)
    image_sizes = file.sources.image_sizes or [None] * len(labels)

    def read_clips() -> Iterator[RawClip]:
        pairs = chain.from_iterable(zip(*batches, strict=True) for batches in file.iterate_pairs())
        for pair, frame_count, image_size in zip(pairs, frame_counts, image_sizes, strict=True):
            clean, adversarial = (x[:, :frame_count].permute(1, 3, 2, 0).numpy() for x in pair)
            yield RawClip(adversarial, clean, image_size or domain.image_size)

    names, source_format = _list_names(file), data.get("format", "")
    return RawClips(domain, names, labels, class_names, source_format, data.get("protocol"), read_clips)


def _write_images(file: AttackFile, directory: Path, force: bool) -> list[str]:
    if not isinstance(file.domain, ImageDomain):
        raise FeintError(f"Format 'png' holds images, and {file.path} has none. To draw a clip, use `feint show`.")
    (labels, class_names), budget, notes = file.restore_data_labels(), file.budget, list[str]()
    file_names = list_export_names([sanitize_relative_path(name).name for name in _list_names(file)])
    changed_counts = []

    def round_batches() -> Iterator[Tensor]:
        for clean, adversarial in file.iterate_pairs():
            if not (255 * clean).allclose((255 * clean).round(), rtol=0, atol=1e-3):
                raise FeintError(
                    f"The clean images of {file.path} are not 8-bit, so PNG files could exceed the budget. Use .npz."
                )
            rounded = round_to_levels(clean, adversarial, budget)
            changed_counts.append(int(((rounded - adversarial).flatten(1).abs().amax(1) > 1e-5).sum()))
            yield rounded

    with write_directory(directory, force, notes) as root:
        write_png_files(round_batches(), [root / name for name in file_names])
        cells = ["" if label == UNLABELED else class_names[label] if class_names else str(label) for label in labels]
        write_label_table(root / "labels.csv", file_names, cells)
    if changed_count := sum(changed_counts):
        notes.append(
            f"Rounding to 8 bits changed {changed_count} images, within the budget, so rates may differ from those of "
            f"{file.path}. `feint attack --export` reports the rates of the rounded images."
        )
    return notes
