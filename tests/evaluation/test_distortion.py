import pytest
import torch

import feint


def test_skeleton_distortion_matches_a_worked_example():
    domain = feint.SkeletonDomain(layout=feint.Layout(parents=[-1, 0]), frames=3, metres_per_unit=0.5)
    clean = torch.ones(1, 3, 3, 2, 1)
    clean[0, 0, :, 1] = 2
    perturbed = clean.clone()
    perturbed[0, 0, 1, 1] += 0.012  # 6 mm, along the bone, in the middle frame
    actual = {name: value.item() for name, value in domain.measure_distortion(clean, perturbed).items()}
    assert actual == pytest.approx(
        {"displacement_mm": 6 / 6, "bone_change_mm": 6 / 3, "acceleration_mm": 12 / 2}, rel=1e-3
    )
