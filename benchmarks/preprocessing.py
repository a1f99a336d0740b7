"""The share of an attack step that a model's pipeline takes. The target is at most 5%.

Usage: python benchmarks/preprocessing.py
"""

import torch
from common import build_classifier, measure_medians

from feint.models.inference import compute_input_gradient, optimize_for_inference
from feint.skeleton.domain import SkeletonDomain
from feint.skeleton.layout import NTU
from feint.skeleton.pipeline import PIPELINES
from feint.skeleton.pipeline_model import attach_pipeline

CASES = {"stgcn": "stgcn-ntu", "agcn": "agcn-ntu", "ctrgcn": "ctrgcn-ntu", "stgcnpp": "pyskl-3d", "sgn": "sgn"}
RAW_SHAPE = (3, 100, 25, 1)


def measure_overhead(network, pipeline):
    """Return the seconds of the network's input gradient and of the pipeline's, for one chunk of raw clips."""
    domain = SkeletonDomain(layout=NTU, frames=pipeline.frames, persons=pipeline.persons)
    model = attach_pipeline(build_classifier(network, domain), pipeline)
    inference_model = optimize_for_inference(model.original)
    raw = torch.randn(inference_model.chunk_size, *RAW_SHAPE, device=inference_model.device).requires_grad_()
    prepared = model.transform(raw).detach().requires_grad_()
    forward, output_gradient = inference_model.bind_mask(prepared != 0), torch.randn_like(prepared)
    return measure_medians(
        lambda: compute_input_gradient(forward(prepared), prepared),
        lambda: torch.autograd.grad(model.transform(raw), raw, output_gradient),
        repeat_count=5,
    )


if __name__ == "__main__":
    for network, name in CASES.items():
        network_seconds, pipeline_seconds = measure_overhead(network, PIPELINES[name])
        print(f"{network} with {name}: {1000 * network_seconds:.1f} ms + {pipeline_seconds / network_seconds:.1%}")
