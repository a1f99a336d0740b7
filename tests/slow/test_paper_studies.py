"""Each of the paper's tables and figures, at a small size on generated NTU files."""

import pytest
import torch
from support import ROOT, read_results, write_ntu
from support.golden import load_golden_case

from feint.study.spec import read_study

pytestmark = pytest.mark.slow
SMALL_TRAINING = ["data.frames=8", "training.width=0.125", "training.epochs=1"]
SHORT_ATTACKS = ["samples=2", "shared.steps=1"]
EXTRA_SETTINGS = {
    "table3": [
        f"models.{name}-{defense}.defense_options={options}"
        for name in ("stgcn", "msg3d", "ctrgcn")
        for defense, options in (("trades", "{steps=1}"), ("beat", "{steps=1,epochs=1}"))
    ],
    "figure2": ["landscapes.0.grid=3", "landscapes.1.grid=3"],
    "figure3": ["attacks.2.epochs=1", "attacks.2.draws=2"],
}
RECORD_COUNTS = {
    "table1": (8 * 4 + 1) * 6,
    "table2": (4 * 4 + 1) * 5,
    "table3": (4 * 2 + 1) * 6,
    "table4": 10 * 5,
    "table5": 5 * 5,
    "figure2": 0,
    "figure3": 5 * 5,
}


@pytest.fixture(scope="module")
def ntu(tmp_path_factory):
    return write_ntu(tmp_path_factory.mktemp("ntu"))


@pytest.mark.parametrize("name", RECORD_COUNTS)
def test_paper_study_runs_at_a_small_size(name, ntu, cli, tmp_path):
    settings = SMALL_TRAINING + (SHORT_ATTACKS if RECORD_COUNTS[name] else []) + EXTRA_SETTINGS.get(name, [])
    cli(
        "run",
        ROOT / f"studies/tasar/{name}.toml",
        "--data",
        ntu,
        "--out",
        tmp_path,
        "--no-checks",
        *(f"--set={s}" for s in settings),
    )
    assert [row["status"] for row in read_results(tmp_path)] == ["ok"] * RECORD_COUNTS[name]
    heading = {"figure2": "Loss surfaces", "figure3": "number of surrogate parameters"}.get(
        name, "Success against budget"
    )
    assert heading in (tmp_path / "report.html").read_text()


def test_paper_study_runs_from_imported_checkpoints(ntu, cli, tmp_path):
    study = ROOT / "studies/tasar/table5.toml"
    for name, table in read_study(study, {}).models.items():
        for file in [table["checkpoint"]] if isinstance(table["checkpoint"], str) else table["checkpoint"]:
            (tmp_path / file).parent.mkdir()
            torch.save(load_golden_case(f"{name}-ntu60")[0], tmp_path / file)
    cli(
        "run",
        study,
        "--data",
        ntu,
        "--checkpoints",
        tmp_path,
        "--out",
        tmp_path / "out",
        "--no-checks",
        *(f"--set={s}" for s in SHORT_ATTACKS),
    )
    relations = {
        row["victim"]: row["relation"] for row in read_results(tmp_path / "out") if row["surrogate"] == "msg3d"
    }
    assert (relations["msg3d"], relations["agcn"]) == ("white-box", "black-box")
