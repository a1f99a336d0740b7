import pytest

from feint import FeintError
from feint.skeleton.layout import LAYOUTS, choose_layout, get_layout


def test_get_layout_ignores_case_and_separators():
    assert get_layout("BODY_25") is LAYOUTS["body25"]
    with pytest.raises(FeintError, match="Did you mean 'coco17'"):
        get_layout("coco17x")


def test_choose_layout_infers_only_a_unique_joint_count():
    assert choose_layout(None, 33, "a.npy") is LAYOUTS["mediapipe33"]
    assert choose_layout(None, 25, "a.npy", "body25") is LAYOUTS["body25"]
    assert choose_layout(None, 18, "a.npy", "body25") is LAYOUTS["coco18"]
    for name, count, message in [(None, 25, "ntu25, body25"), (None, 9, "9 joints"), ("coco17", 18, "has 17")]:
        with pytest.raises(FeintError, match=f"a.npy.*{message}"):
            choose_layout(name, count, "a.npy")
