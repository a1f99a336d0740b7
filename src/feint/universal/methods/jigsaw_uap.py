"""Zhang, Benz, Karjauv and Kweon, "Data-free universal adversarial perturbation and black-box attack", ICCV 2021."""

from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from feint.universal import priors
from feint.universal.method import ByAdam
from feint.universal.samplers import Batch, BatchSampler, make_prior_sampler
from feint.universal.state import FitState


class JigsawUAP(ByAdam):
    """Minimizes the cosine similarity of clean and perturbed logits, on synthetic jigsaws or on real inputs."""

    prior: Literal["jigsaw", "data"] = "jigsaw"
    """The inputs: synthetic "jigsaw" patterns, or the training "data"."""

    @property
    def is_data_free(self) -> bool:
        return self.prior == "jigsaw"

    def source(self, fit: FitState) -> BatchSampler:
        if self.is_data_free:
            return make_prior_sampler(priors.sample_jigsaw_inputs, fit.domain, self.seed, fit.model.device)
        return super().source(fit)

    def initialize_delta(self, fit: FitState) -> None:
        # Zero is a stationary point of the cosine similarity.
        fit.delta.data = fit.element_bound * fit.make_rng(1).sample_uniform(-0.1, 0.1, *fit.domain.shape)

    def loss(self, fit: FitState, batch: Batch) -> Tensor:
        return F.cosine_similarity(fit.get_clean_logits(batch), fit.logits(fit.perturbed(batch.x))).mean()

    def compute_sample_scores(self, logits: Tensor, clean_logits: Tensor) -> Tensor:
        return -F.cosine_similarity(clean_logits, logits)
