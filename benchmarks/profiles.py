"""Print a step's CPU time by operator kind, and its FLOP rate as a fraction of the peak. Run it on an idle machine.

    python benchmarks/profiles.py [attack] [training] [uap]

The peak is the FLOP rate of the yardstick convolution, in the precision that Feint selects for the CPU.
"""

import os
import re
import sys
from collections import Counter

import torch
from common import (
    RELEASE_IN_YARDSTICKS,
    YARDSTICK_FLOP,
    build_classifier,
    make_random_walks,
    make_training_step,
    measure_seconds,
    measure_yardstick,
    print_row,
)
from torch.utils.flop_counter import FlopCounterMode

import feint
from feint.models.inference import optimize_for_inference
from feint.runtime.device import describe_hardware, get_compute_dtype, get_default_device
from feint.skeleton.layout import NTU

DOMAIN = feint.SkeletonDomain(layout=NTU, persons=2)
OPERATOR_PATTERNS = {
    "convolutions": "conv",
    "matrix products": "mm$",
    "softmax, attention": "softmax|attention",
    "norms": "_norm",
    "copies": "copy_|::cat",
    "other": "",
}


def profile_attacks():
    for name in RELEASE_IN_YARDSTICKS:
        inference_model = optimize_for_inference(build_classifier(name, DOMAIN))
        x = make_random_walks(inference_model.chunk_size, DOMAIN)[0].requires_grad_()
        profile_step(
            f"attack, {name}", lambda inference_model=inference_model, x=x: inference_model(x).amax(1).sum().backward()
        )


def profile_training():
    for name in RELEASE_IN_YARDSTICKS:
        profile_step(f"training, {name}", make_training_step(name, DOMAIN, 8))


def profile_uap():
    inference_model = optimize_for_inference(feint.load_model("timm:resnet18.tv_in1k"))
    train = feint.Split.of(torch.rand(16, 3, 224, 224), torch.arange(16))
    method = feint.universal.UAP(preset="paper", passes=300, enough=1)
    profile_step("UAP, resnet18", lambda: method.fit(inference_model, train, feint.Linf("10/255")))


def profile_step(label, step):
    with FlopCounterMode(display=False) as counter:  # doubles as the warm-up
        step()
    seconds_at_peak = (
        counter.get_total_flops() / YARDSTICK_FLOP * measure_yardstick(get_compute_dtype(get_default_device()))
    )
    elapsed, times = measure_seconds(step), Counter()
    with torch.profiler.profile() as profiler:
        step()
    for event in profiler.key_averages():
        kind = next(kind for kind, pattern in OPERATOR_PATTERNS.items() if re.search(pattern, event.key))
        times[kind] += event.self_cpu_time_total
    print_row(
        label, *(f"{times[kind] / times.total():.0%}" for kind in OPERATOR_PATTERNS), f"{seconds_at_peak / elapsed:.0%}"
    )


os.environ["FEINT_DEVICE"] = "cpu"
feint.tune_allocator()
print(f"{describe_hardware()}; {get_compute_dtype(get_default_device())}; PyTorch {torch.__version__}\n")
print_row("step", *OPERATOR_PATTERNS, "of the peak")
print_row("---", *["--:"] * (len(OPERATOR_PATTERNS) + 1))
for name, run_profile in {"attack": profile_attacks, "training": profile_training, "uap": profile_uap}.items():
    if name in sys.argv[1:] or not sys.argv[1:]:
        run_profile()
