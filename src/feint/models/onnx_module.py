"""ONNX files, run by ONNX Runtime."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from feint.errors import FeintError, wrap_read_errors
from feint.models.adapter import FileModule
from feint.storage.hashing import hash_file, hash_json

INPUT_DTYPES = {"tensor(float)": torch.float32, "tensor(float16)": torch.float16, "tensor(double)": torch.float64}
FATAL_LOG_LEVEL = 4  # errors are raised as well, and probing layouts causes some


class OnnxModule(FileModule):
    """Runs an ONNX graph on the CPU, without gradients, and returns its outputs by name.

    No operator library is registered, so the file cannot run code.

    Raises:
        FeintError: If the `onnx` extra is missing, the file is invalid, or it does not have one floating-point input.
    """

    is_differentiable = False

    def __init__(self, path: Path) -> None:
        super().__init__()
        try:
            import onnx
            import onnxruntime
        except ImportError:
            raise FeintError(
                f"{path} needs ONNX Runtime. Install Feint with its 'onnx' extra: pip install '.[onnx]'."
            ) from None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), FATAL_LOG_LEVEL
        onnxruntime.disable_telemetry_events()
        with wrap_read_errors(path, "an ONNX model"):
            # This reads external data files into `raw_data`, and rejects any outside the model's directory.
            tensors = list(_walk_tensors(onnx.load(path, format="protobuf")))
            self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
            for index, tensor in enumerate(tensors):
                if tensor.data_type == onnx.TensorProto.FLOAT:  # to recognize weights shared with a surrogate
                    self.register_buffer(f"weight_{index}", torch.tensor(onnx.numpy_helper.to_array(tensor)))
        self.file_hash = hash_json(hash_file(path), [hashlib.sha256(tensor.raw_data).hexdigest() for tensor in tensors])
        inputs = self.session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in INPUT_DTYPES:
            actual = ", ".join(f"'{node.name}' of {node.type}" for node in inputs) or "none"
            raise FeintError(f"Expected {path} to have one floating-point input, got {actual}.")
        self.input_name, self.input_dtype = inputs[0].name, INPUT_DTYPES[inputs[0].type]
        sizes = [(size, size) if isinstance(size, int) and size > 0 else (1, None) for size in inputs[0].shape]
        self.input_sizes = sizes or None
        self.output_names = [node.name for node in self.session.get_outputs() if node.type in INPUT_DTYPES]
        if not self.output_names:
            raise FeintError(f"Expected {path} to have a floating-point tensor of logits among its outputs, got none.")

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        arrays = self.session.run(self.output_names, {self.input_name: x.detach().to("cpu", self.input_dtype).numpy()})
        return {name: torch.from_numpy(array).to(x) for name, array in zip(self.output_names, arrays, strict=True)}


def _walk_tensors(message: Any) -> Iterator[Any]:
    """Yield every TensorProto in a protobuf message, including those of attributes, subgraphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for descriptor, value in message.ListFields():
        if descriptor.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _walk_tensors(child)
