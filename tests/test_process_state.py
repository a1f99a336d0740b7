"""Library calls leave the process as it was."""

import subprocess
import sys

SCRIPT = """
import ctypes, sys, torch

class RecordingLibrary(ctypes.CDLL):
    def __getattr__(self, name):
        symbols.append(name)
        return super().__getattr__(name)

def get_state():
    return list(sys.path), torch.get_num_threads(), torch.get_rng_state().tolist(), torch.is_grad_enabled()

symbols, ctypes.CDLL, expected = [], RecordingLibrary, get_state()
import feint
model, data, budget = feint.load_model(sys.argv[1]), feint.load_dataset(sys.argv[2]), feint.Linf(0.1)
x, y = data.test[:2].x, data.test[:2].y
feint.evaluate(model, x, feint.attacks.DIM(steps=1)(model, x, y, budget), y, budget)
feint.universal.FUAP(passes=4, batch_size=4).fit(model, data.train, budget)
feint.train("stgcn", data, width=0.125, epochs=1)
try:
    feint.load_model("local_module:build")
except feint.FeintError as error:
    print(error)
assert get_state() == expected
print("library:", "mallopt" in symbols)
feint.tune_allocator()
print("tuned:", "mallopt" in symbols)
"""


def test_library_calls_change_neither_the_search_path_nor_the_allocator(network_path, data_path, tmp_path):
    (tmp_path / "local_module.py").write_text("")
    command = [sys.executable, "-P", "-c", SCRIPT, network_path, data_path]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "No module named 'local_module'" in output
    assert "library: False" in output
    assert "tuned: True" in output or sys.platform != "linux"
