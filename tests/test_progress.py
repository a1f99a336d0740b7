"""Estimates of the remaining time."""

from types import SimpleNamespace

from feint import progress


def test_duration_estimator_excludes_warmup_and_resumed_work(monkeypatch, capsys) -> None:
    with progress.showing_progress():
        monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=iter([0, 15, 15, 21]).__next__))
        estimator = progress.DurationEstimator("Fit", total=1000, completed=898)
        estimator.record_step(899)
        estimator.record_step(900)
    assert "10 min" in capsys.readouterr().err  # 100 steps of 6 seconds
