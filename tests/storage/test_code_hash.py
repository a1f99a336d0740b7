import importlib
import sys

import pytest

import feint
from feint.loading.methods import describe_method

MODEL = """
import torch
{imports}
class Net(torch.nn.Linear):
    def forward(self, x):
        {statement}
        return super().forward({function}(x).flatten(1))
def build():
    torch.manual_seed(0)
    return Net(960, 8)
"""


ROUNDED = "def quantize(x): return (x * 256).round() / 256\n"


STRAIGHT_THROUGH = "def quantize(x): return x + ((x * 256).round() / 256 - x).detach()\n"


@pytest.fixture
def write_modules(tmp_path, monkeypatch):
    """Write a package's modules, and forget any earlier import of them, as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "mine").mkdir()

    def write_sources(**sources):
        for name, source in ({"__init__": ""} | sources).items():
            (tmp_path / "mine" / f"{name}.py").write_text(source)
        for name in [name for name in sys.modules if name.partition(".")[0] == "mine"]:
            del sys.modules[name]
        importlib.invalidate_caches()

    return write_sources


@pytest.mark.parametrize(
    ("imports", "statement", "function"),
    [
        ("from mine.helper import quantize", "", "quantize"),
        ("from . import middle", "", "middle.quantize"),
        ("", "from .middle import quantize", "quantize"),
        ("import importlib; helper = importlib.import_module('mine.' + 'helper')", "", "helper.quantize"),
    ],
)
def test_model_key_covers_imported_functions(imports, statement, function, write_modules, data):
    source, keys = MODEL.format(imports=imports, statement=statement, function=function), []
    for helper, unrelated in ((ROUNDED, ""), (ROUNDED, "x = 1"), (STRAIGHT_THROUGH, "")):
        write_modules(nets=source, middle="from mine.helper import *", helper=helper, unrelated=unrelated)
        keys.append(feint.load_model("mine.nets:build", data.domain).cache_key)
    assert keys[0] == keys[1] != keys[2]


def test_attack_key_covers_imported_functions(write_modules):
    source = "import feint\nclass Mine(feint.attacks.IFGSM):\n    def recipe(self, run): from .helper import quantize"
    keys = []
    for helper in (ROUNDED, ROUNDED, STRAIGHT_THROUGH):
        write_modules(attack=source, helper=helper)
        keys.append(describe_method(importlib.import_module("mine.attack").Mine()))
    assert keys[0] == keys[1] != keys[2]
