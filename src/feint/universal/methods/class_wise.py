"""Class-wise perturbations, which attack the source classes and preserve the predictions of the others."""

from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from feint.core.tensor_ops import gather_class_scores
from feint.errors import FeintError
from feint.universal.losses import compute_masked_mean, cross_entropy, is_in_group, logit_margin, target_logit_margin
from feint.universal.method import ByAdam, ClassGroup, TargetedMixin
from feint.universal.samplers import Batch, BatchSampler, concatenate_samplers, make_data_sampler
from feint.universal.state import FitState


class CDUAP(ByAdam, TargetedMixin):
    """Zhang, Benz, Imtiaz and Kweon, "CD-UAP: class discriminative universal adversarial perturbation", AAAI 2020."""

    classes: ClassGroup = Field(min_length=1)
    """The source classes to attack: an index, a range such as "151-268", or a list of those."""
    spare: float = Field(default=1.0, ge=0)
    """The weight of the cross-entropy that preserves the predictions of the non-source classes."""
    margin: float = Field(default=10.0, ge=0)
    """With a target, the logit margin beyond which a sample's targeted term is constant."""
    rate: float = Field(default=0.085, gt=0)
    batch_size: int = Field(default=128, ge=2)
    passes: int = Field(default=64_000, ge=1)

    needs_labels: ClassVar[bool] = True

    def get_source_classes(self) -> tuple[int, ...]:
        return self.classes

    def source(self, fit: FitState) -> BatchSampler:
        if fit.data is None:
            raise FeintError(f"{type(self).__name__} needs labeled data, got none.")
        if overlap := sorted(set(self.classes) & set(self.target)):
            raise FeintError(f"Expected 'target' and 'classes' to be disjoint, but both contain {overlap}.")
        is_source = np.isin(fit.data.labels, self.classes)
        return concatenate_samplers(
            make_data_sampler(fit.data[is_source], self.seed, "training samples with a label in 'classes'"),
            make_data_sampler(fit.data[~is_source], self.seed, "training samples with a label outside 'classes'"),
        )

    def loss(self, fit: FitState, batch: Batch) -> Tensor:
        logits, labels = fit.logits(fit.perturbed(batch.x)), batch.labels
        attack_losses = logit_margin(logits, labels, detach_competitor=bool(self.target)).clamp_min(0)
        if self.target:
            target_margins = target_logit_margin(logits, self.target, detach_competitor=True)
            attack_losses = (attack_losses + target_margins.clamp_min(-self.margin)) / 2
        is_source = is_in_group(labels, self.classes)
        losses = torch.where(is_source, attack_losses, self.spare * cross_entropy(logits, labels))
        return compute_masked_mean(losses, fit.get_clean_logits(batch).argmax(1) == labels)

    def compute_score(self, fit: FitState, batch: Batch, clean_logits: Tensor, is_selection_data: bool) -> float:
        probabilities = self.predict_perturbed_logits(fit, batch).softmax(1)
        is_source = is_in_group(batch.labels, self.classes)
        preservation_scores = gather_class_scores(probabilities, clean_logits.argmax(1))
        attack_scores = probabilities[:, list(self.target)].sum(1) if self.target else 1 - preservation_scores
        return float(
            compute_masked_mean(attack_scores, is_source) + compute_masked_mean(preservation_scores, ~is_source)
        )


class DTUAP(CDUAP):
    """Benz, Zhang, Imtiaz and Kweon, "Double targeted universal adversarial perturbations", ACCV 2020."""

    target: ClassGroup = Field(min_length=1)
    """The classes into which the source classes are to be misclassified."""
