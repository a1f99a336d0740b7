"""Published ImageNet perturbations."""

import json

import pytest
from support import get_shared_path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "target", "expected"),
    [
        ("sgd-resnet50-eps10", [], {"still_right": 61, "changed": 435}),
        (
            "sgd-tgt859-resnet50-eps10",
            ["--target", 859],
            {"still_right": 132, "changed": 368, "reached": 284, "tfr_n": 499},
        ),
    ],
)
def test_published_perturbations_reproduce_reference_counts(name, target, expected, cli):
    file, table_path = (
        get_shared_path("data/published-uaps") / f"{name}.pth",
        get_shared_path("data/nips2017") / "labels.csv",
    )
    (row,) = json.loads(
        cli("evaluate", file, "--model", "timm:resnet50.tv_in1k", "--data", table_path, "--json", *target).out
    )["results"]
    assert {key: row[key] for key in [*expected, "clean_right"]} == pytest.approx(
        expected | {"clean_right": 459}, abs=3
    )
