"""Measure the frames per second and the peak memory of the keypoint readers, at two sizes.

    python benchmarks/keypoints.py [FORMAT ...]

The files are generated, with clips of 100 frames. Each data set is read cold in a new process: listed, parsed, tracked,
prepared and written to the cache. The CPU time excludes worker processes, which only the larger size uses.
The target is 20,000 frames a second on 2 cores.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from common import print_row
from support import keypoint_files

import feint

FRAME_COUNT, CLIP_COUNTS = 100, (100, 1000)
FORMATS = {  # the writer, and its person, joint and channel counts
    "openpose": (keypoint_files.format_openpose, 1, 25, 3),
    "openpose-2-persons": (keypoint_files.format_openpose, 2, 25, 3),
    "kinetics-skeleton": (keypoint_files.format_kinetics, 2, 18, 3),
    "mmskeleton": (keypoint_files.format_mmskeleton, 2, 17, 3),
    "mmpose": (keypoint_files.format_mmpose, 2, 17, 3),
    "yolo-pose": (keypoint_files.format_yolo, 1, 17, 3),
    "keypoint-csv": (keypoint_files.format_table, 1, 33, 4),
}


def measure_read(directory):
    """Print the CPU seconds, the elapsed seconds and the growth of the peak memory, after imports."""
    feint.load_dataset(directory / "0")
    start_cpu, start_time = time.process_time(), time.perf_counter()
    start_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    feint.load_dataset(directory)
    memory = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start_memory) / 1024
    print(json.dumps([time.process_time() - start_cpu, time.perf_counter() - start_time, memory]))


def main(names):
    print_row("format", "frames", "frames per CPU second", "frames per second", "peak memory growth")
    for name in names or FORMATS:
        format_files, *counts = FORMATS[name]
        contents = format_files(keypoint_files.make_keypoints(FRAME_COUNT, *counts))
        for clip_count in CLIP_COUNTS:
            with tempfile.TemporaryDirectory() as directory:
                for index in range(clip_count):
                    keypoint_files.write_files(Path(directory, "data", str(index % 50), str(index)), contents)
                command = [sys.executable, __file__, "--measure", f"{directory}/data"]
                output = subprocess.check_output(command, env=os.environ | {"FEINT_CACHE": f"{directory}/cache"})
            (cpu_seconds, seconds, memory), total = json.loads(output), clip_count * FRAME_COUNT
            print_row(name, f"{total:,}", f"{total / cpu_seconds:,.0f}", f"{total / seconds:,.0f}", f"{memory:.0f} MiB")


if __name__ == "__main__":
    measure_read(Path(sys.argv[2])) if sys.argv[1:2] == ["--measure"] else main(sys.argv[1:])
