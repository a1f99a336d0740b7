"""Checkpoints, early stopping, notes and time estimates of the fitting loop."""

import re
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.universal import BUDGET

import feint
from feint import progress
from feint.storage import checkpoint
from feint.universal import FUAP, NAG, SGA, UAP


@pytest.mark.parametrize(
    "method",
    [
        FUAP(passes=80, batch_size=4),
        SGA(passes=160, batch_size=4, momentum=0.9),
        NAG(passes=80, batch_size=4, width=0.05),
    ],
)
def test_interrupted_fit_resumes_to_same_result(method, convnet, images, tmp_path, monkeypatch):
    train, step, step_indices = feint.Split.of(*images), type(method).step, []
    expected = method.fit(convnet, train, BUDGET)

    def interrupt_fifth_step(self, fit, batch):
        step_indices.append(fit.step)
        if len(step_indices) == 5:
            raise KeyboardInterrupt
        return step(self, fit, batch)

    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", True)
    monkeypatch.setattr(type(method), "step", interrupt_fifth_step)
    with pytest.raises(KeyboardInterrupt):
        method.fit(convnet, train, BUDGET, resume=tmp_path / "partial")
    assert (
        method.fit(convnet, train, BUDGET, resume=tmp_path / "partial").to_artifact().checksum
        == expected.to_artifact().checksum
    )
    assert step_indices[5] == 4


def test_fit_stops_early(convnet, images):
    train = feint.Split.of(*images)
    assert (
        FUAP(passes=4000, batch_size=24, rate=1, patience=1).fit(convnet, train, BUDGET).metadata["gradient_passes"]
        < 4000
    )
    assert UAP(passes=1000, enough=0.1).fit(convnet, train, feint.Linf(0.3)).metadata["gradient_passes"] < 200


def test_fit_notes_only_low_budget_usage(convnet, images, tmp_path: Path) -> None:
    train = feint.Split.of(*images)
    # One Adam step moves every element by `rate` times the budget.
    FUAP(passes=24, batch_size=24, rate=0.1).fit(convnet, train, BUDGET).save(tmp_path / "small.safetensors")
    (note,) = feint.load_perturbation(tmp_path / "small.safetensors").metadata["notes"]
    assert "far inside its budget" in note
    assert "RMS is 10%" in note
    assert FUAP(passes=24, batch_size=24, rate=1).fit(convnet, train, BUDGET).metadata["notes"] == []


@pytest.mark.parametrize(
    ("step_seconds", "is_shown", "expected_durations"),
    [(0.1, True, []), (15, True, ["2 min"]), (40, True, ["6 min"]), (3600, True, ["9.0 h"]), (40, False, [])],
)
def test_long_fit_shows_time_estimate_once(
    step_seconds: float, is_shown: bool, expected_durations: list[str], convnet, images, monkeypatch, capsys
) -> None:
    clock = SimpleNamespace(seconds=0.0, monotonic=lambda: clock.seconds)
    monkeypatch.setattr(progress, "time", clock)

    class TimedFUAP(FUAP):
        def step(self, fit, batch):
            clock.seconds += step_seconds
            return super().step(fit, batch)

    with progress.showing_progress() if is_shown else nullcontext():
        TimedFUAP(passes=40, batch_size=4, patience=10).fit(convnet, feint.Split.of(*images), BUDGET)
    assert re.findall("estimated time remaining is (.*),", capsys.readouterr().err) == expected_durations


def test_fit_rejects_step_above_pass_limit(convnet, images):
    with pytest.raises(feint.FeintError, match="One step takes 8 gradient passes, but passes=4"):
        FUAP(passes=4, batch_size=8).fit(convnet, feint.Split.of(*images), BUDGET)
