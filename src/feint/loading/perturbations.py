"""Loading of universal perturbations, from Feint's files and from published arrays."""

import json
import math
from pathlib import Path
from typing import get_args

import numpy as np
import scipy
import torch
from torch import Tensor

from feint import limits
from feint.core.budget import Linf
from feint.core.domain import ChannelOrder, Domain
from feint.errors import FeintError, wrap_read_errors
from feint.image.domain import ImageDomain
from feint.loading.datasets import restore_domain
from feint.skeleton.readers.arrays import ArrayFile, list_array_keys
from feint.storage.artifact import Artifact, load_artifact
from feint.storage.discovery import PathLike, validate_file
from feint.storage.safe_load import load_torch
from feint.universal import Perturbation

PUBLISHED_SUFFIXES = (".npy", ".pth", ".pt", ".mat")


def load_perturbation(
    path: PathLike, domain: Domain | None = None, channel_order: ChannelOrder = "rgb"
) -> Perturbation:
    """Load a file of `feint universal` or `feint export`, or a bare `.npy`, `.pth`, `.pt` or `.mat` array.

    Args:
        path: Location of the file.
        domain: The model's domain. Without it, a bare array is read as an image.
        channel_order: Channel order of a bare image array. The result is always RGB.

    Returns:
        The perturbation. The budget of a bare array is its L-infinity norm.

    Raises:
        FeintError: If the file is unreadable, or an array has the wrong shape, an ambiguous unit or non-finite values.
    """
    path, domain = Path(path), ImageDomain() if domain is None else domain
    if channel_order not in get_args(ChannelOrder):
        raise FeintError(f"Expected channel_order to be 'rgb' or 'bgr', got {channel_order!r}.")
    is_bare_array = path.suffix.lower() in PUBLISHED_SUFFIXES
    if channel_order != "rgb" and not (is_bare_array and domain.has_color_channels):
        raise FeintError(
            f"Expected channel_order 'rgb' for {path}, got {channel_order!r}: "
            f"the option applies only to image arrays ({', '.join(PUBLISHED_SUFFIXES)})."
        )
    if not is_bare_array:
        artifact = (
            _load_exported_artifact(path) if path.suffix.lower() == ".npz" else load_artifact(path, "perturbation")
        )
        return restore_perturbation(artifact, path)
    delta, domain, notes = domain.convert_published_array(_load_array(path), path, channel_order)
    metadata = {"method": path.name, "gradient_passes": None, "notes": notes}
    return Perturbation.from_delta(delta, domain, Linf(float(delta.abs().max())), metadata)


def restore_perturbation(artifact: Artifact, source: object) -> Perturbation:
    """Rebuild a perturbation and its domain from `artifact`. `source` names the file in error messages."""
    with wrap_read_errors(source, "a perturbation"):
        return Perturbation.from_artifact(artifact, restore_domain(artifact.metadata["domain"]), source)


def _load_exported_artifact(path: Path) -> Artifact:
    with wrap_read_errors(path, "a perturbation that `feint export` wrote"):
        metadata = json.loads(ArrayFile(path, "metadata").read_array().item())
        arrays = {key: ArrayFile(path, key).read_array() for key in list_array_keys(path) if key != "metadata"}
        metadata |= {key: arrays.pop(key).item() for key in ("norm", "eps")}
        return Artifact("perturbation", {key: torch.tensor(array) for key, array in arrays.items()}, metadata)


def _load_array(path: Path) -> Tensor:
    validate_file(path)
    with wrap_read_errors(path, "a perturbation"):
        contents = {".npy": _load_npy, ".mat": _load_mat}.get(path.suffix.lower(), load_torch)(path)
        if isinstance(contents, dict) and len(contents) == 1:
            (contents,) = contents.values()
        array = torch.as_tensor(contents).detach().float()
    if not bool(array.isfinite().all()):
        raise FeintError(f"{path} contains NaN or infinite values, expected finite ones.")
    return array


def _load_npy(path: Path) -> np.ndarray:
    return ArrayFile(path).read_array().astype("float32")


def _load_mat(path: Path) -> np.ndarray:
    """Load the variable `r`, as in the files of Moosavi-Dezfooli et al., or else the only variable."""
    variables = {name: (shape, kind) for name, shape, kind in scipy.io.whosmat(path)}
    if "r" not in variables and len(variables) != 1:
        raise ValueError(f"expected one variable, or one named 'r', got {list(variables)}")
    name = "r" if "r" in variables else next(iter(variables))
    shape, kind = variables[name]
    if not kind.startswith(("double", "single", "int")):
        raise ValueError(f"expected '{name}' to be an array of signed numbers, got {kind}")
    limits.check_limit(limits.MAX_IMAGE_PIXELS, math.prod(shape), "values", path)
    return np.ascontiguousarray(scipy.io.loadmat(path, variable_names=[name])[name], "float32")
