"""Timing helpers, generated inputs, and the yardstick convolution that estimates the RobustBenchHAR release's time."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

RELEASE_IN_YARDSTICKS = {
    "stgcn": 5.8, "agcn": 7.9, "msg3d": 41, "ctrgcn": 7.9, "frhead": 7.9,
    "dgnn": 14.2, "sttformer": 32, "skateformer": 13.6,
}  # fmt: skip
"""The release's gradient time for one (3, 60, 25, 2) clip in a batch of 8, as a multiple of the yardstick's time.

The estimate overstates Feint's lead on CPUs without bfloat16; see docs/speed.md.
"""
YARDSTICK_FLOP = 7.08e9


def measure_seconds(function, clock=time.perf_counter):
    start_time = clock()
    function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return clock() - start_time


def measure_medians(*functions, repeat_count=3, clock=time.perf_counter):
    """Return each function's median seconds. Runs are interleaved after a warm-up, so that drift affects all alike."""
    rounds = [[measure_seconds(function, clock) for function in functions] for _ in range(repeat_count + 1)]
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


def measure_yardstick(dtype=torch.float32):
    """Return the seconds of one fixed convolution."""
    shapes = (16, 256, 15, 25), (256, 256, 9, 1)
    x, weight = (torch.randn(shape, dtype=dtype).to(memory_format=torch.channels_last) for shape in shapes)
    return measure_medians(lambda: F.conv2d(x, weight, padding=(4, 0)), repeat_count=15)[0]


def build_classifier(name, domain, class_count=60):
    """Build an untrained network, in the release's variant if `domain` has NTU's 25 joints."""
    import feint  # not at the top: the peers' environment imports this file too
    from feint.skeleton.networks.config import NetworkConfig

    network_config = NetworkConfig(network=name, classes=class_count, imported=domain.layout.joint_count == 25)
    return feint.Classifier(
        network_config.build(domain).eval(), domain, metadata={"source": network_config.model_dump()}
    )


def make_random_walks(sample_count, domain, class_count=60):
    return torch.randn(sample_count, *domain.shape).cumsum(2) / 20, torch.arange(sample_count) % class_count


def make_training_step(name, domain, sample_count, precision="auto"):
    """Return a function that takes one default training step on the same batch each time."""
    import feint
    from feint.runtime.device import get_default_device
    from feint.runtime.rng import PerSampleRNG
    from feint.skeleton.networks.config import NetworkConfig
    from feint.training.presets import TrainingConfig
    from feint.training.supervised import SupervisedTrainer

    (x, y), device = make_random_walks(sample_count, domain), get_default_device()
    split = feint.Split.of(x, y)
    data = feint.Dataset("random", domain, list(map(str, range(60))), split, split, split)
    trainer = SupervisedTrainer(NetworkConfig(network=name, classes=60), data, TrainingConfig(precision=precision))
    return lambda: trainer.step(x.to(device), y.to(device), PerSampleRNG(0, range(sample_count), device), 0)


def run_peer_benchmark(python_path, benchmark_name, *inputs):
    """Run a benchmark of peers.py with the interpreter of the peers' environment."""
    with tempfile.TemporaryDirectory() as directory:
        torch.save(inputs, path := Path(directory, "inputs.pt"))
        return json.loads(
            subprocess.check_output([python_path, Path(__file__).with_name("peers.py"), benchmark_name, path])
        )


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def write_ntu_files(directory, sample_count, frames):
    joints = np.random.default_rng(0).uniform(0, 3, (25, 11))
    body = "1\n72057594037930001 0 1 2 0 0 0 0.1 -0.2 2\n25\n"
    body += "".join(" ".join(f"{value:.7g}" for value in joint) + " 2\n" for joint in joints)
    directory.mkdir()
    for index in range(sample_count):
        name = f"S001C001P{index // 6000 + 1:03}R{index // 60 % 100:03}A{index % 60 + 1:03}.skeleton"
        (directory / name).write_text(f"{frames}\n" + body * frames)


def build_tiny_image_model():
    return torch.nn.Sequential(torch.nn.Conv2d(3, 10, 1, 32), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
