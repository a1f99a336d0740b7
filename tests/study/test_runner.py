import re
from pathlib import Path

import pytest
from support import read_results, write_images
from support.studies import STUDY, list_pending_tasks

import feint


def test_study_results_equal_those_of_the_python_interface(run_study, network, data, tmp_path):
    run_study()
    rows = {(row["attack"], row["victim"]): row for row in read_results(tmp_path / "out")}
    x, y, budget = data.test.x, data.test.y, feint.Linf(0.03)
    expected = feint.evaluate(network, x, feint.attacks.MIFGSM(steps=3)(network, x, y, budget), y, budget)
    white_box = rows["mifgsm", "first"]
    assert (int(white_box["successes"]), int(white_box["n"]), white_box["gradient_passes"]) == (
        expected.success.success_count,
        expected.success.sample_count,
        "3",
    )
    assert white_box["noise_success"] == rows["noise", "first"]["success"]
    assert (white_box["relation"], rows["mifgsm", "second"]["relation"]) == ("white-box", "black-box")
    assert not re.search(r"(src|href)=\"(?!data:)", (tmp_path / "out" / "report.html").read_text())


def test_only_new_tasks_run_and_no_stale_result_is_reused(run_study, data, tmp_path):
    run_study()
    assert list_pending_tasks(run_study(STUDY, "--dry-run")) == []
    added = list_pending_tasks(run_study(STUDY + '[[attacks]]\nmethod = "ifgsm"', "--dry-run"))
    assert added
    assert all(re.search(r"\bifgsm", label) for label in added)
    added = list_pending_tasks(
        run_study(STUDY.replace("[models]", '[models]\nthird.load = "support:build_bare_skeleton_module"'), "--dry-run")
    )
    assert len(added) == 3
    assert all(label.startswith("third predicts") for label in added)
    for change in (("0.03", "0.031"), ("steps = 3", "steps = 3\nseed = 1")):
        assert any("shard 2" in label for label in list_pending_tasks(run_study(STUDY.replace(*change), "--dry-run")))

    model = feint.load_model(tmp_path / "first.safetensors")
    next(model.parameters()).data += 1e-4
    feint.save_model(model, tmp_path / "first.safetensors")
    assert any("shard 1" in label for label in list_pending_tasks(run_study(STUDY, "--dry-run")))


def test_dry_run_trains_and_writes_nothing(run_study, tmp_path):
    result = run_study(STUDY.replace("epochs = 12", "epochs = 999"), "--dry-run")
    assert "train second" in list_pending_tasks(result)
    assert re.search(r"about 0:\d\d:\d\d", result.out)
    assert not (tmp_path / "out").exists()


def test_corrupt_task_files_are_recomputed(run_study, tmp_path):
    run_study()
    expected = read_results(tmp_path / "out")
    for index, file in enumerate((tmp_path / "out" / "tasks").glob("*.safetensors")):
        file.write_bytes(file.read_bytes()[:-3] + b"bad" * (index % 2))
    run_study()
    assert read_results(tmp_path / "out") == expected


@pytest.mark.parametrize(("error", "status"), [(OSError(28, "No space left on device"), 2), (KeyboardInterrupt(), 130)])
def test_full_disk_or_interrupt_loses_no_completed_task(error, status, run_study, tmp_path, monkeypatch):
    run_study(out="uninterrupted")
    write, writes = Path.write_bytes, []

    def fail_third_write(path, contents):
        writes.append(path)
        write(path, contents if len(writes) <= 2 else contents[:100])
        if len(writes) > 2:  # the study file, and one shard
            raise error

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fail_third_write)
        run_study(expect=status)
    assert "done           mifgsm on first at linf 0.03, shard 1" in run_study(STUDY, "--dry-run").out
    run_study()
    assert read_results(tmp_path / "out") == read_results(tmp_path / "uninterrupted")


def test_failing_task_does_not_stop_the_others(run_study, tmp_path):
    result = run_study(
        STUDY.replace("[[attacks]]", '[[attacks]]\nmethod = "support:FailingAttack"\n[[attacks]]'), expect=1
    )
    assert "deliberate failure" in result.err
    statuses = {row["attack"]: row["status"] for row in read_results(tmp_path / "out")}
    assert statuses == {"noise": "ok", "support:FailingAttack": "failed", "mifgsm": "ok"}
    assert 'class="failed"' in (tmp_path / "out" / "report.html").read_text()


def test_ensemble_members_and_shared_weights_are_not_black_box(run_study, tmp_path):
    defended = 'beat = { network = "agcn", width = 0.125, epochs = 12, rate = 0.01, defense = "beat", '
    defended += "defense_options = { epochs = 1, steps = 1 } }"
    text = (
        STUDY.replace("[models]", f"[models]\n{defended}")
        + '[[attacks]]\nmethod = "ens"\nsteps = 1\nsurrogates = [["first", "second"]]'
    )
    run_study("targeted = true\n" + text)
    rows = [row for row in read_results(tmp_path / "out") if row["attack"] == "ens"]
    assert {row["victim"]: row["relation"] for row in rows} == {
        "first": "white-box",
        "second": "white-box",
        "beat": "shared",
    }
    assert {row["targeted"] for row in rows} == {"True"}


def test_universal_methods_are_reported_by_family_and_group(run_study, images, tmp_path):
    write_images(tmp_path, *images)
    run_study("""
        data = "labels.csv"
        models = ["support:build_image_model", "support:build_larger_image_model"]
        surrogates = "support:build_image_model"
        budgets = "20/255"
        shared = { passes = 24, batch_size = 4 }
        universal = [{ method = "dt-uap", classes = 0, target = 1 }, { method = "cd-tap", width = 0.05 }]
    """)
    rows = read_results(tmp_path / "out")
    assert {(row["family"], row["group"]) for row in rows} == {
        ("universal", "chosen"),
        ("universal", "spared"),
        ("input-dependent", "all"),
    }
    page = (tmp_path / "out" / "report.html").read_text()
    assert "where they send inputs" in page
    assert "resized inside it" in page


def test_unrelated_results_file_is_not_overwritten(run_study, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    assert "--force" in run_study(out=".", expect=2).err
    assert (tmp_path / "results.csv").read_text() == "mine"
