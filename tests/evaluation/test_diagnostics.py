import pytest
from support.records import make_record

from feint.evaluation.diagnostics import find_result_warnings
from feint.evaluation.results import Results


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([make_record(20), make_record(35, "white-box")], None),
        ([make_record(10, noise=30)], "random noise fools"),
        ([make_record(1), make_record(40, "white-box")], "too small"),
        ([make_record(40)], "too large"),
        ([make_record(40, "white-box")], None),
        ([make_record(0, "white-box")], None),
        ([make_record(30), make_record(2, "white-box")], "Masked gradients"),
        ([make_record(20, without_gradient=3)], "3 samples had no gradient"),
    ],
)
def test_result_warnings_name_each_anomaly(records, message):
    actual = find_result_warnings(Results({"models": {}}, records))
    assert [message in line for line in actual] == ([] if message is None else [True])
