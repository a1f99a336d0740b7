import pytest

import feint


@pytest.mark.parametrize("parents", [[-1, -1, 0], [1, 2, 0], [-1, 2, 1], [-1, 7, 0]])
def test_layout_rejects_parents_that_are_not_a_tree(parents):
    with pytest.raises(feint.FeintError, match="not a tree"):
        feint.Layout(parents=parents)
