import pytest
from support.records import make_record
from torch import nn

import feint
from feint.evaluation.results import compute_black_box_mean, get_relation


def test_black_box_mean_excludes_white_box_and_shared_victims():
    assert compute_black_box_mean(
        [make_record(40, "white-box"), make_record(40, "shared"), make_record(10), make_record(20)]
    ) == pytest.approx(0.375)


def test_victim_that_contains_surrogate_weights_is_not_black_box(mlp, other_mlp):
    def compute_relation(victim):
        return get_relation([mlp.fingerprint], mlp.weight_hashes, victim.fingerprint, victim.weight_hashes)

    extended = feint.Classifier(nn.Sequential(mlp.module, nn.Linear(8, 8)), mlp.domain)
    new_head = feint.Classifier(nn.Sequential(*mlp.module[:3], other_mlp.module[3]), mlp.domain)
    assert [compute_relation(victim) for victim in (mlp, extended, new_head, other_mlp)] == [
        "white-box",
        "shared",
        "shared",
        "black-box",
    ]
