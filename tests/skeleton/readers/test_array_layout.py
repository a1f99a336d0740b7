from itertools import permutations

import numpy as np
import pytest
from support.keypoint_files import make_keypoints

from feint import FeintError
from feint.skeleton.readers.array_layout import infer_axes, infer_channels, to_motion


@pytest.mark.parametrize("order", ["".join(order) for order in permutations("TMVC")])
def test_infer_axes_recovers_any_order(order):
    motion = make_keypoints(40, 1)
    array = motion.transpose(["TMVC".index(axis) for axis in order])
    assert infer_axes(None, [(9, *array.shape)], "a", has_clip_axis=True) == (f"N{order}", 17, 3)
    np.testing.assert_array_equal(to_motion(array, order, 3), motion)


@pytest.mark.parametrize("shape", [(25, 25, 3), (20, 17, 3), (2, 40, 17, 2)])
def test_infer_axes_rejects_ambiguous_shapes(shape):
    with pytest.raises(FeintError, match="several axis orders"):
        infer_axes(None, [shape], "a")


def test_infer_axes_uses_other_clips_and_options():
    assert infer_axes(None, [(25, 25, 3), (26, 25, 3)], "a")[0] == "TVC"
    assert infer_axes(None, [(20, 17, 3)], "a", joint_count=17)[0] == "TVC"
    assert infer_axes("VTC", [(25, 25, 3)], "a")[0] == "VTC"
    assert infer_axes(None, [(40, 132)], "a") == ("TVC", 33, 4)


@pytest.mark.parametrize(
    ("scale", "third", "expected"),
    [(500, (0, 1.1), "xyc"), (1, (-1.2, 1), "xyz"), (1, (2, 4), "xyz"), (500, (900, 2000), "xyz"), (1, (0, 1), None),
     (500, (0, 100), None)],
)  # fmt: skip
def test_infer_channels_decides_only_when_certain(scale, third, expected):
    motion = make_keypoints(scale=scale)
    motion[..., 2] = np.linspace(*third, 17)
    if expected:
        assert infer_channels(None, 3, [motion], "a") == expected
    else:
        with pytest.raises(FeintError, match="depth or a confidence"):
            infer_channels(None, 3, [motion], "a")
