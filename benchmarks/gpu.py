"""Print a table of speeds on a GPU. Run it when the GPU is idle.

    python benchmarks/gpu.py [--peers PYTHON] [NAME ...]

Attacks go through the public interface at default settings, including building the inference model.
The release's speed on a GPU is unknown, so the baseline is Feint's own network, run as the release runs its own.
"""

import argparse
import copy

import torch
from common import (
    RELEASE_IN_YARDSTICKS,
    build_classifier,
    make_random_walks,
    make_training_step,
    measure_medians,
    measure_seconds,
    print_row,
    run_peer_benchmark,
)

import feint
from feint.attacks import MIFGSM
from feint.runtime.device import describe_hardware
from feint.skeleton.layout import NTU

DOMAIN, BUDGET = feint.SkeletonDomain(layout=NTU, persons=2), feint.Linf(0.01)


def measure_attack_step(model, sample_count, step_count):
    (x, y), baseline_model = make_random_walks(sample_count, DOMAIN), copy.deepcopy(model).cuda()
    gpu_inputs = x.cuda().requires_grad_()
    (baseline_seconds,) = measure_medians(lambda: baseline_model(gpu_inputs).amax(1).sum().backward())
    MIFGSM(steps=1)(model, x, y, BUDGET)
    feint_seconds = measure_seconds(lambda: MIFGSM(steps=step_count)(model, x, y, BUDGET)) / step_count
    return f"{feint_seconds / sample_count * 1e3:.2f} ms, {baseline_seconds / feint_seconds:.1f}x"


def measure_training_step(name, sample_count):
    feint_seconds, baseline_seconds = measure_medians(
        make_training_step(name, DOMAIN, sample_count), make_training_step(name, DOMAIN, sample_count, "float32")
    )
    return f"{feint_seconds / sample_count * 1e3:.2f} ms, {baseline_seconds / feint_seconds:.1f}x"


def benchmark_skeletons():
    print_row("a clip's time, and against float32", "attack, 8 clips", "attack, 256 clips", "training, 64 clips")
    print_row("---", *["--:"] * 3)
    for name in RELEASE_IN_YARDSTICKS:
        model = build_classifier(name, DOMAIN)
        print_row(
            name,
            measure_attack_step(model, 8, 200),
            measure_attack_step(model, 256, 10),
            measure_training_step(name, 64),
        )


def benchmark_images():
    model = feint.load_model("timm:resnet50.tv_in1k")
    for sample_count, step_count in ((8, 100), (256, 10)):
        x, y = torch.rand(sample_count, 3, 224, 224, device="cuda"), torch.arange(sample_count, device="cuda")
        (feint_seconds,) = measure_medians(
            lambda x=x, y=y, step_count=step_count: MIFGSM(steps=step_count)(model, x, y, BUDGET), repeat_count=1
        )
        times = run_peer_benchmark(arguments.peers, "mifgsm", x, y, step_count) if arguments.peers else {}
        comparisons = [
            f"{peer} {peer_seconds:.2f} s, {peer_seconds / feint_seconds:.1f}x" for peer, peer_seconds in times.items()
        ]
        print(
            f"\nMI-FGSM, {step_count} steps on {sample_count} images, resnet50: {feint_seconds:.2f} s",
            *comparisons,
            sep="; ",
            flush=True,
        )


benchmarks = {"skeletons": benchmark_skeletons, "images": benchmark_images}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help=", ".join(benchmarks))
parser.add_argument("--peers", help="the Python of an environment with benchmarks/peers.txt installed")
arguments = parser.parse_args()
feint.tune_allocator()
print(f"{describe_hardware()}; PyTorch {torch.__version__}\n")
for name in arguments.names or benchmarks:
    benchmarks[name]()
