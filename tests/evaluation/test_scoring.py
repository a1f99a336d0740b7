from dataclasses import replace

import pytest
import torch
from support import wrap_model
from support.records import make_record

import feint
from feint.evaluation.diagnostics import find_result_warnings
from feint.evaluation.proportion import Proportion
from feint.evaluation.results import Results


def test_non_finite_logits_never_count_as_successes(mlp, clips):
    x, y = clips
    perturbed = x + 0.001 * (x != 0)
    is_clean = lambda inputs: (inputs[:, None] == x.to(inputs)).flatten(2).all(2).any(1)  # noqa: E731
    model = wrap_model(mlp, before=lambda inputs: inputs.where(is_clean(inputs).view(-1, 1, 1, 1, 1), torch.nan))
    with pytest.warns(UserWarning, match="7 samples have NaN"):
        result = feint.evaluate(model, x, perturbed, y, feint.Linf(0.002))
    correct_count = int((mlp(x).argmax(1) == y).sum())
    assert (result.success, result.control.success) == (Proportion(0, correct_count),) * 2
    assert (result.ntfr, result.raw_success) == (Proportion(0, 7),) * 2
    scored = replace(make_record(0), predictions=result)
    assert scored.to_row()["non_finite"] == 7
    assert any("NaN" in line for line in find_result_warnings(Results({"models": {}}, [scored])))
