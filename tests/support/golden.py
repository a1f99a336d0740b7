"""Reference checkpoints and outputs of third-party implementations, from ../shared/golden."""

import importlib.util

import numpy as np
import torch

from support import get_shared_path


def load_golden_case(case):
    """Return the `state_dict` of a case such as "stgcn-ntu60", and its inputs with the expected outputs."""
    spec = importlib.util.spec_from_file_location("weights", get_shared_path("golden") / "weights.py")
    spec.loader.exec_module(weights := importlib.util.module_from_spec(spec))
    state = {key: torch.from_numpy(np.asarray(value)) for key, value in weights.state_dict(case).items()}
    arrays = np.load(get_shared_path("golden") / "models" / f"{case}.npz")
    return state, {name: torch.from_numpy(arrays[name]) for name in ("input", "labels", "logits", "input_grad")}
