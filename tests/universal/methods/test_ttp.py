"""TTP's loss, budget schedule and target validation."""

from math import exp

import pytest
import torch
from support.universal import BUDGET, make_quick_method

import feint
from feint.universal import TTP
from feint.universal.methods.ttp import matching_loss


def test_matching_loss_sums_distribution_and_neighborhood_terms():
    target_logits, swapped = torch.eye(2), torch.eye(2).flip(0)
    divergence = 2 * (exp(1) - 1) / (exp(1) + 1)  # the symmetric divergence of softmax(1, 0) and softmax(0, 1)
    assert matching_loss([target_logits] * 3, target_logits).item() == pytest.approx(0)
    assert matching_loss([target_logits, swapped, target_logits], target_logits).item() == pytest.approx(2 * divergence)


def test_direct_fit_gives_one_perturbation_that_raises_target(convnet, images):
    method = make_quick_method("ttp", target=3, input_dependent=False, rate=0.02, passes=300)
    perturbation = method.fit(convnet, feint.Split.of(*images), feint.Linf(0.15))
    before, after = (convnet(x).log_softmax(1)[:, 3].mean() for x in (images[0], perturbation(images[0])))
    assert after > before + 0.01
    assert len(perturbation.compute_deltas(images[0])) == 1


def test_head_start_decays_to_budget_before_validation(convnet, images):
    magnitudes, validation_pass_counts = {}, []

    class RecordingTTP(feint.universal.TTP):
        def loss(self, fit, batch):
            magnitudes[fit.gradient_pass_count] = fit.compute_deltas(batch.x).detach().abs().max().item()
            return super().loss(fit, batch)

        def compute_score(self, fit, *rest):
            validation_pass_counts.append(fit.gradient_pass_count)
            return super().compute_score(fit, *rest)

    method = RecordingTTP(target=3, head_start=4, passes=60, batch_size=2, width=0.05)
    perturbation = method.fit(convnet, feint.Split.of(*images), feint.Linf(0.01))
    assert [magnitudes[passes] for passes in (0, 24, 48, 54)] == pytest.approx([0.04, 0.02, 0.01, 0.01])
    assert validation_pass_counts == [48, 54, 60]
    assert (perturbation(images[0]) - images[0]).abs().max() <= 0.01


def test_head_start_has_no_effect_without_generator(convnet, images):
    def record_validations(head_start):
        validation_pass_counts = []

        class RecordingTTP(feint.universal.TTP):
            def compute_score(self, fit, *rest):
                validation_pass_counts.append(fit.gradient_pass_count)
                return super().compute_score(fit, *rest)

        method = RecordingTTP(target=3, input_dependent=False, head_start=head_start, passes=60, batch_size=2)
        method.fit(convnet, feint.Split.of(*images), BUDGET)
        return validation_pass_counts

    assert record_validations(4) == record_validations(1)


@pytest.mark.parametrize("target_count", [0, 24])
def test_fit_rejects_target_with_no_or_all_samples(target_count: int, convnet, images) -> None:
    train = feint.Split.of(images[0], 3 * (torch.arange(24) < target_count))
    with pytest.raises(feint.FeintError, match=rf"{target_count} of the 24 training samples .* 'target' \(\[3\]\)"):
        TTP(target=3).fit(convnet, train, BUDGET)


@pytest.mark.parametrize(("target_count", "expected"), [(2, True), (12, False)])
def test_fit_notes_target_with_few_samples(target_count: int, expected: bool, convnet, images) -> None:
    train = feint.Split.of(images[0], 3 * (torch.arange(24) < target_count))
    notes = TTP(target=3, passes=6, width=0.05).fit(convnet, train, BUDGET).metadata["notes"]
    assert any(note.startswith(f"Only {target_count} of the 24") for note in notes) == expected
