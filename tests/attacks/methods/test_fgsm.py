"""MI-FGSM against an independent implementation."""

import pytest
from support.attacks import assert_mostly_close

import feint
from feint.attacks import MIFGSM


@pytest.mark.parametrize("steps", [1, 2, 5, 10])
@pytest.mark.parametrize("targeted", [False, True])
def test_mifgsm_matches_torchattacks(steps, targeted, convnet, images):
    torchattacks = pytest.importorskip("torchattacks")
    (x, y), reference = images, torchattacks.MIFGSM(convnet.module, eps=8 / 255, alpha=2 / 255, steps=steps, decay=1.0)
    target = (y + 1) % 4 if targeted else None
    if targeted:
        reference.set_mode_targeted_by_label(quiet=True)
    expected = reference(x, target if targeted else y)
    assert_mostly_close(MIFGSM(steps=steps)(convnet, x, y, feint.Linf("8/255"), target), expected)
