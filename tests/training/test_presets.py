import pytest

from feint.skeleton.networks.spec import load_network_spec
from feint.training.presets import TrainingConfig


def test_paper_recipe_has_step_schedule_and_no_augmentation():
    rates = [load_network_spec("ctrgcn").paper_preset.compute_learning_rate(epoch) for epoch in (5, 34.9, 35, 55)]
    assert rates == pytest.approx([0.1, 0.1, 0.01, 0.001])
    assert not TrainingConfig(recipe="paper").resolve_preset("stgcn", 100).uses_augmentation
