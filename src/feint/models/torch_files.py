"""torch.export and TorchScript files. Loading either can run code, so callers must have the user's consent."""

import re
import warnings
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass

from feint.errors import FeintError, wrap_read_errors
from feint.models.adapter import FileModule, SizeRange
from feint.storage.hashing import hash_file

RECURRENT_OPERATOR = re.compile(r"aten(::|\.)(lstm|gru|rnn_tanh|rnn_relu)\b")


class TorchScriptModule(FileModule):
    """Runs a file of `torch.jit.save`.

    Raises:
        FeintError: If the file is invalid.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        with wrap_read_errors(path, "a TorchScript model"), path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", r".*torch\.jit\.load")  # its deprecation is not the user's concern
            self.model = torch.jit.load(file, map_location="cpu").eval().float()
            self.is_recurrent = bool(RECURRENT_OPERATOR.search(str(self.model.inlined_graph)))
        self.file_hash = hash_file(path)

    def forward(self, x: Tensor) -> object:
        # The profiling executor specializes the graph on shapes and autocast state, which vary between calls.
        with torch.jit.optimized_execution(False):
            try:
                return self.model(x)
            except RuntimeError as error:  # the interpreter puts the cause after a traceback
                raise RuntimeError(str(error).strip().splitlines()[-1].removeprefix("RuntimeError: ")) from error


class ExportedModule(FileModule):
    """Runs a file of `torch.export.save`.

    Raises:
        FeintError: If the file is invalid, does not take one floating-point tensor, or was exported in training mode.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        with wrap_read_errors(path, "a torch.export program"), path.open("rb") as file:
            program = move_to_device_pass(torch.export.load(file), "cpu")
            self.model = program.module()
        input_names = program.graph_signature.user_inputs
        examples = [node.meta.get("val") for node in program.graph.nodes if node.name in input_names]
        if len(input_names) != 1 or not isinstance(examples[0], Tensor) or not examples[0].is_floating_point():
            raise FeintError(f"Expected {path} to take one floating-point tensor, got the inputs {list(input_names)}.")
        if any(map(_is_in_training_mode, program.graph.nodes)):
            raise FeintError(f"{path} was exported in training mode. Call model.eval(), and export it again.")
        self.input_dtype = examples[0].dtype
        self.input_sizes = [_get_size_range(size, program) for size in examples[0].shape]
        self.is_recurrent = bool(RECURRENT_OPERATOR.search(str(program.graph)))
        self.file_hash = hash_file(path)

    def forward(self, x: Tensor) -> object:
        return self.model(x.to(self.input_dtype))

    def train(self, mode: bool = True) -> Self:
        """Leave the graph's mode unchanged: it is fixed at export, and its own `train` raises an error."""
        self.training = mode
        return self


def _get_size_range(size: Any, program: ExportedProgram) -> SizeRange:
    if isinstance(size, int):
        return size, size
    bounds = program.range_constraints.get(size.node.expr)
    if bounds is None:
        return 1, None
    return max(int(bounds.lower), 1), int(bounds.upper) if bounds.upper.is_Integer else None


def _is_in_training_mode(node: torch.fx.Node) -> bool:
    """Return whether a node is an active dropout, or a batch norm that ignores its running statistics."""
    schema = getattr(node.target, "_schema", None)
    values = dict(zip((argument.name for argument in schema.arguments), node.args, strict=False)) if schema else {}
    return bool(values.get("training") and values.get("running_mean")) or bool(values.get("train") and values.get("p"))
