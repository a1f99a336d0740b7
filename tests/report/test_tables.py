from dataclasses import replace

import pytest
from support.records import make_record

from feint.evaluation.comparisons import compare_attacks
from feint.report.tables import make_transfer_tables


def test_transfer_table_rows_have_the_control_on_their_own_victims():
    def make_row(attack, surrogate, white_box):
        return [
            replace(make_record(12, noise=noise, attack=attack), surrogate=surrogate, victim=victim, relation=kind)
            for victim, noise in (("a", 0), ("b", 20), ("c", 30))
            for kind in ["white-box" if victim == white_box else "black-box"]
        ]

    records = make_row("noise", "none", None) + make_row("x", "a", "a") + make_row("x", "c", "c")
    (table,) = make_transfer_tables(records)
    columns = [table.header.index(name) for name in ("black-box mean", "noise mean")]
    assert [[row[i].text for i in columns] for row in table.rows[:3]] == [["", ""], ["30.0", "62.5"], ["30.0", "25.0"]]
    against_noise = {
        (p["surrogate"], p["victim"]): p["difference"] for p in compare_attacks(records) if p["against"] == "noise"
    }
    assert against_noise["a", "b"] == pytest.approx((12 - 20) / 40)
