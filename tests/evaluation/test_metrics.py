from dataclasses import replace

from support.records import make_predictions, make_record

from feint.evaluation.proportion import Proportion


def test_success_rate_excludes_clean_errors():
    actual = make_predictions([0, 0, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0])
    assert (actual.success, actual.raw_success, actual.ntfr, actual.clean_error) == (
        Proportion(1, 2),
        Proportion(2, 4),
        Proportion(2, 4),
        Proportion(2, 4),
    )
    all_wrong = make_predictions([0, 0], [1, 1], [1, 1])
    assert str(all_wrong.success) == "undefined"
    assert replace(make_record(0), predictions=all_wrong).to_row()["success"] is None


def test_targeted_fooling_rate_excludes_the_target_class():
    actual = make_predictions([2, 0, 0, 1], [2, 0, 0, 0], [2, 2, 1, 2], targets=[2, 2, 2, 2])
    assert (actual.fooling_rate, actual.success) == (Proportion(2, 3), Proportion(1, 2))
    assert {name: group.fooling_rate for name, group in actual.split_groups([0]).items()} == {
        "chosen": Proportion(1, 2),
        "spared": Proportion(1, 1),
    }
