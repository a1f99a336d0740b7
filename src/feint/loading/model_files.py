"""Recognizing and opening model files that Feint did not write."""

import zipfile
from pathlib import Path

from feint.errors import FeintError, wrap_read_errors
from feint.image.domain import MIN_SIZE, ImageDomain
from feint.models.adapter import FileModule
from feint.models.onnx_module import OnnxModule
from feint.models.torch_files import ExportedModule, TorchScriptModule
from feint.storage.discovery import validate_file

MODEL_SUFFIXES = (".safetensors", ".onnx", ".pt2", ".pt", ".pth", ".ts", ".jit", ".torchscript")
ZIP_MAGIC, PICKLE_MAGIC = b"PK\x03\x04", b"\x80"
EXPORT_RECORDS = {"archive_format", "serialized_exported_program.json"}


def open_model_file(path: Path, trust_model_code: bool) -> FileModule | None:
    """Open an ONNX, torch.export or TorchScript file; return None for any file that may be Feint's own.

    Raises:
        FeintError: If the file is invalid, was written by `torch.save`, or can run code and is not trusted.
    """
    validate_file(path)
    with path.open("rb") as file:
        header = file.read(9)
    if header[8:] == b"{":  # safetensors: the header's length, then its JSON
        return None
    if header.startswith(ZIP_MAGIC):
        with wrap_read_errors(path, "a PyTorch archive"), zipfile.ZipFile(path) as archive:
            records = {name.rpartition("/")[2] for name in archive.namelist()}
    else:
        records = {"data.pkl"} if header.startswith(PICKLE_MAGIC) else set()
    is_exported = bool(records & EXPORT_RECORDS)
    if is_exported or "constants.pkl" in records:
        if not trust_model_code:
            raise FeintError(
                f"{path} is a {'torch.export' if is_exported else 'TorchScript'} file, which can run code when it is "
                "loaded. If you trust its source, pass --trust-model-code (in Python, trust_model_code=True)."
            )
        return ExportedModule(path) if is_exported else TorchScriptModule(path)
    if "data.pkl" in records:
        raise FeintError(
            f"{path} holds a state dict or a pickled module, which is not a model file. Convert a supported network's "
            "checkpoint with `feint import`, or give package.module:function, a function that returns your model."
        )
    return OnnxModule(path) if path.suffix.lower() == ".onnx" else None


def infer_image_domain(module: FileModule) -> ImageDomain | None:
    """Return the domain of a file that declares square images of one size, with channels first or last."""
    match [low if low == high else None for low, high in module.input_sizes or ()]:
        case [_, 1 | 3, int(height), int(width)] if height == width >= MIN_SIZE:
            return ImageDomain(size=height)
        case [_, int(height), int(width), 1 | 3] if height == width >= MIN_SIZE:
            return ImageDomain(size=height)
    return None
