"""A victim that is not a PyTorch module."""

import numpy as np
import torch

import feint
from feint.skeleton.layout import UTD_MHAD


class NumpyPredictor:
    """A linear model that fails if it is copied, or if its input requires a gradient."""

    class_count, fingerprint = 8, "linear-1"

    def __init__(self, domain):
        self.domain = domain
        self.weight = np.random.default_rng(0).normal(size=(np.prod(domain.shape), 8)).astype(np.float32)

    def predict_logits(self, x):
        return torch.from_numpy(x.cpu().flatten(1).numpy() @ self.weight)

    def __deepcopy__(self, memo):
        raise SystemExit("A victim must not be copied.")  # not an Exception, so that no fallback can hide it


def build_predictor():
    return NumpyPredictor(feint.SkeletonDomain(layout=UTD_MHAD, frames=16))
