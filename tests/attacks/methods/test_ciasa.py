"""CIASA's bone constraint and discriminators."""

import torch
import torch.nn.functional as F
from support.attacks import BUDGET

from feint.attacks import CIASA
from feint.attacks.methods.ciasa import Discriminators
from feint.runtime.rng import PerSampleRNG


def test_ciasa_preserves_bone_lengths(mlp, clips):
    def measure_bone_change(**options):
        adversarial = CIASA(steps=3, **options)(mlp, *clips, BUDGET)
        return mlp.domain.measure_distortion(clips[0], adversarial)["bone_change_mm"].mean()

    assert measure_bone_change() < 0.3 * measure_bone_change(keep_bones=False)


def test_composed_discriminator_equals_its_three_layers():
    discriminators, cosines = Discriminators(9, PerSampleRNG(0, [1, 2])), torch.rand(2, 5, 9, 9)
    features = F.conv2d(F.conv2d(cosines[1][:, None], discriminators.first_kernel[1]), discriminators.second_kernel[1])
    torch.testing.assert_close(
        discriminators(cosines)[0][1], ((features * discriminators.linear[1]).sum((1, 2, 3)) + 0.5).relu()
    )
