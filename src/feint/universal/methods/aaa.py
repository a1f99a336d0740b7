"""Mopuri, Uppala and Babu, "Ask, acquire, and attack: data-free UAP generation using class impressions", ECCV 2018."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from feint.core.dataset import Split
from feint.core.domain import Domain
from feint.core.tensor_ops import gather_class_scores
from feint.models.inference import compute_input_gradient
from feint.progress import DurationEstimator, track_progress
from feint.universal.methods.nag import LatentGeneratorAttack
from feint.universal.samplers import Batch, BatchSampler, make_data_sampler
from feint.universal.state import FitState

IMPRESSION_PASS_FRACTION = 0.5
MAX_IMPRESSION_COUNT = 1000
IMPRESSION_BATCH_SIZE = 8
TOTAL_VARIATION_WEIGHT = 1e-5  # for pixels in 0 to 255 units


class AAA(LatentGeneratorAttack):
    """Synthesizes class impressions (inputs that maximize one class's logit), then trains NAG's generator on them."""

    latent: int = Field(default=10, ge=1)
    diversity: float = Field(default=1.0, ge=0)
    impression_steps: int = Field(default=200, ge=1)
    """An impression that has not reached its confidence threshold after this many steps is discarded."""

    @property
    def is_data_free(self) -> bool:
        return True

    def initialize_delta(self, fit: FitState) -> None:
        max_pass_count, class_count = int(IMPRESSION_PASS_FRACTION * self.passes), fit.model.classifier.class_count
        shuffled_classes = fit.make_rng(1, "classes").sample_uniform(0, 1, class_count)[0].argsort()
        class_order = shuffled_classes.repeat(10)[:MAX_IMPRESSION_COUNT]
        impressions: list[Tensor] = []
        estimator = DurationEstimator("Class impressions", max_pass_count)
        with track_progress("Class impressions", max_pass_count) as update_progress:
            for classes in class_order.split(IMPRESSION_BATCH_SIZE):
                if impressions and fit.gradient_pass_count + len(classes) > max_pass_count:
                    break
                impressions.append(self.synthesize_impressions(fit, classes, self.impression_steps).cpu())
                update_progress(fit.gradient_pass_count)
                estimator.record_step(fit.gradient_pass_count)
        fit.method_state["impressions"] = self._select_impressions(fit, torch.cat(impressions), class_order.cpu())

    def _select_impressions(self, fit: FitState, impressions: Tensor, class_order: Tensor) -> Tensor:
        """Return the impressions that reached their threshold, or all if none did, and note any missing classes."""
        has_converged = torch.tensor(fit.method_state.pop("converged"))
        covered_count = len(class_order[: len(has_converged)][has_converged].unique())
        if covered_count < (class_count := fit.model.classifier.class_count):
            fallback = "" if covered_count else " The generator was trained on the unconverged impressions."
            fit.add_note(
                f"{covered_count} of the {class_count} classes have an impression that reached its confidence "
                f"threshold.{fallback} For more, raise 'passes' ({self.passes:,}) or 'impression_steps' "
                f"({self.impression_steps})."
            )
        return impressions[has_converged] if covered_count else impressions

    def synthesize_impressions(self, fit: FitState, classes: Tensor, max_step_count: int) -> Tensor:
        """Return an input for each of `classes`, optimized from noise until its probability exceeds a random threshold.

        Stops after `max_step_count` steps, or at `IMPRESSION_PASS_FRACTION` of `passes`. Whether each impression
        reached its threshold is appended to `fit.method_state["converged"]`.
        """
        domain, rng = fit.domain, fit.make_rng(len(classes), "impressions", fit.gradient_pass_count)
        mean, std = (statistic.to(classes.device) for statistic in domain.get_input_statistics())
        normalized = rng.sample_uniform(-1, 1, *domain.shape).requires_grad_()
        thresholds, optimizer = rng.sample_uniform(0.55, 0.99), torch.optim.Adam([normalized], 0.17)  # 10 of 255 levels
        is_active = torch.ones_like(classes, dtype=torch.bool)
        for step in range(max_step_count):
            if fit.gradient_pass_count + int(is_active.sum()) > IMPRESSION_PASS_FRACTION * self.passes:
                break
            x = domain.apply_perturbation(mean, std * normalized)
            logits = fit.logits(domain.augment_inputs(x, rng.fold_in(step))[is_active])
            loss = compute_variation_penalty(x, domain) - gather_class_scores(logits, classes[is_active]).sum()
            normalized.grad = compute_input_gradient(loss, normalized)
            fit.gradient_pass_count += len(logits)
            is_confident = is_active.clone()
            is_confident[is_active] = (
                gather_class_scores(logits.softmax(1), classes[is_active]) >= thresholds[is_active]
            )
            if is_confident.any():  # the impression is stored without augmentation, so it must pass without it too
                confidence = gather_class_scores(
                    fit.model.predict_logits(x[is_confident]).softmax(1), classes[is_confident]
                )
                is_active[is_confident] = confidence < thresholds[is_confident]
            finished_values = normalized.detach()[~is_active]
            optimizer.step()
            normalized.data[~is_active] = finished_values
            if not is_active.any():
                break
        fit.method_state.setdefault("converged", []).extend((~is_active).tolist())
        return domain.apply_perturbation(mean, std * normalized.detach())

    def source(self, fit: FitState) -> BatchSampler:
        sampler = make_data_sampler(Split.of(fit.method_state["impressions"]), self.seed)

        def sample_batch(step: int, size: int) -> Batch:
            batch = sampler(step, size)
            return Batch(batch.x, batch.labels)  # no rows: these are not real inputs

        return sample_batch

    def compute_logits_and_distance(self, fit: FitState, perturbed: Tensor, permuted: Tensor) -> tuple[Tensor, Tensor]:
        logits = fit.logits(perturbed)
        return logits, (1 - F.cosine_similarity(logits.softmax(1), fit.logits(permuted).softmax(1))).mean()


def compute_variation_penalty(x: Tensor, domain: Domain) -> Tensor:
    """Return the weighted total variation of `x`: in 0 to 255 units if `domain` is bounded, else in its own units."""
    unit_scale = 1.0 if domain.bounds is None else 255 / (domain.bounds[1] - domain.bounds[0])
    nchw = domain.to_nchw(x)
    return TOTAL_VARIATION_WEIGHT * unit_scale * (nchw.diff(dim=2).abs().sum() + nchw.diff(dim=3).abs().sum())
