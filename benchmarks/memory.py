"""Print the peak memory of commands on a small and a large data set.

    python benchmarks/memory.py [clips] [images]

The peak is the resident memory of the command and all its workers together, sampled 20 times a second.
"""

import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from common import print_row, write_ntu_files
from PIL import Image


def measure_peak_memory(*arguments):
    command = [sys.executable, "-m", "feint", *map(str, arguments)]
    with tempfile.TemporaryFile() as output:
        process, peak_bytes = psutil.Popen(command, cwd=Path(__file__).parent, stdout=output), 0
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak_bytes = max(
                    peak_bytes, sum(member.memory_info().rss for member in [process, *process.children(recursive=True)])
                )
            time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed.")
    return f"{peak_bytes / 1e6:.0f} MB"


def benchmark_clips(temporary_directory):
    """The files are short to save time; each still becomes a clip of the usual 60 frames."""
    for sample_count in (1000, 114_000):
        write_ntu_files(directory := temporary_directory / f"ntu-{sample_count}", sample_count, frames=5)
        print_row(f"prepare and open {sample_count:,} NTU files", measure_peak_memory("data", "info", directory))


def benchmark_images(temporary_directory):
    rng = np.random.default_rng(0)
    np.save(temporary_directory / "delta.npy", rng.uniform(-10, 10, (224, 224, 3)))
    for sample_count in (500, 50_000):
        for index in range(sample_count):
            image_path = temporary_directory / f"images-{sample_count}" / "test" / f"{index}.jpg"
            image_path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(image_path)
        options = ["--model", "common:build_tiny_image_model", "--data", image_path.parents[1]]
        print_row(
            f"evaluate a perturbation on {sample_count:,} images",
            measure_peak_memory("evaluate", temporary_directory / "delta.npy", *options),
        )


with tempfile.TemporaryDirectory() as cache_directory:
    os.environ["FEINT_CACHE"] = cache_directory
    print_row("job", "peak memory")
    print_row("---", "--:")
    for name, benchmark in {"clips": benchmark_clips, "images": benchmark_images}.items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            benchmark(Path(cache_directory))
