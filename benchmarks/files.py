"""Time every skeleton reader and the report, at two sizes. Run it on an idle machine.

    python benchmarks/files.py [NAME ...]

The files are generated, with clips of 90 frames. Each is read cold: parsed, prepared and written to the cache.
"""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.io
import torch
from common import measure_seconds, print_row, write_ntu_files

import feint
from feint.evaluation.results import Results
from feint.report.html import write_report_files
from feint.skeleton.layout import NTU
from feint.storage.artifact import load_artifact

FRAME_COUNT, BONE_COUNT = 90, 30
RNG = np.random.default_rng(0)


def sample_values(*shape):
    return RNG.uniform(0.1, 2, shape).astype(np.float32).round(4)


def sample_labeled_values(clip_count, *shape):
    return sample_values(clip_count, *shape), np.arange(clip_count) % 60


def write_copies(directory, names, text):
    for name in names:
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)


def write_utd_mhad(directory, clip_count):
    for i in range(clip_count):
        scipy.io.savemat(
            directory / f"a{i % 27 + 1}_s{i % 8 + 1}_t{i + 1}_skeleton.mat",
            {"d_skel": sample_values(20, 3, FRAME_COUNT)},
        )


def write_nw_ucla(directory, clip_count):
    names = [f"a01_s{i // 100 + 1:02}_e{i % 100:02}_v0{i % 3 + 1}.json" for i in range(clip_count)]
    write_copies(directory, names, json.dumps({"skeletons": sample_values(FRAME_COUNT, 20, 3).tolist(), "label": 1}))


def write_ntu(directory, clip_count):
    write_ntu_files(directory / "ntu", clip_count, FRAME_COUNT)


def write_asf_amc(directory, clip_count):
    bones = [f"bone{bone}" for bone in range(BONE_COUNT)]
    skeleton = ":units\nlength 0.45\nangle deg\n:root\norder TX TY TZ RX RY RZ\naxis XYZ\n:bonedata\n"
    for bone in bones:
        skeleton += f"begin\nname {bone}\ndirection 1 0 0\nlength 2\naxis 0 0 90 XYZ\ndof rx ry rz\nend\n"
    links = "".join(f"{parent} {bone}\n" for parent, bone in zip(["root", *bones], bones, strict=False))
    (directory / "actor.asf").write_text(f"{skeleton}:hierarchy\nbegin\n{links}end\n")
    pose = "root 1 2 3 4 5 6\n" + "".join(f"{bone} 12.345 -6.789 0.1234\n" for bone in bones)
    motion = "".join(f"{frame + 1}\n{pose}" for frame in range(FRAME_COUNT))
    write_copies(directory, [f"class{i % 10}/actor_{i}.amc" for i in range(clip_count)], motion)


def write_bvh(directory, clip_count):
    rotation_channels = "Zrotation Yrotation Xrotation"
    text = f"HIERARCHY\nROOT hip\n{{\nOFFSET 0 0 0\nCHANNELS 6 Xposition Yposition Zposition {rotation_channels}\n"
    text += "".join(
        f"JOINT bone{bone}\n{{\nOFFSET 2 0 0\nCHANNELS 3 {rotation_channels}\n" for bone in range(BONE_COUNT)
    )
    text += "}\n" * (BONE_COUNT + 1) + f"MOTION\nFrames: {FRAME_COUNT}\nFrame Time: 0.01\n"
    text += "".join(" ".join(map(str, frame)) + "\n" for frame in sample_values(FRAME_COUNT, 6 + 3 * BONE_COUNT))
    write_copies(directory, [f"class{i % 10}/{i}.bvh" for i in range(clip_count)], text)


def write_npz(directory, clip_count):
    x, y = sample_labeled_values(clip_count // 2, 3, FRAME_COUNT, 25, 2)
    np.savez(directory / "own.npz", x_train=x, y_train=y, x_test=x, y_test=y, parents=NTU.bone_parents)


def write_robustbenchhar(directory, clip_count):
    x, y = sample_labeled_values(clip_count // 2, 3, 60, 25, 2)
    for name in ("classTrain", "classTest"):
        np.savez(directory / f"{name}.npz", clips=x, classes=y)


def write_transfer_adv_data(directory, clip_count):
    torch.save(
        tuple(map(torch.tensor, sample_labeled_values(clip_count, 3, 60, 25, 2))), directory / "transfer_adv_data.pt"
    )


def write_agcn_npy(directory, clip_count):
    x, y = sample_labeled_values(clip_count // 2, 3, 300, 25, 2)
    for split in ("train", "val"):
        np.save(directory / f"{split}_data_joint.npy", x)
        (directory / f"{split}_label.pkl").write_bytes(pickle.dumps((list(map(str, y)), y.tolist())))


def write_ctrgcn_npz(directory, clip_count):
    x, y = sample_labeled_values(clip_count // 2, FRAME_COUNT, 150)
    np.savez(directory / "NTU60_CS.npz", x_train=x, y_train=np.eye(60)[y], x_test=x, y_test=np.eye(60)[y])


def write_pyskl(directory, clip_count):
    records = [
        {"frame_dir": str(i), "label": i % 60, "keypoint": sample_values(1, FRAME_COUNT, 25, 3)}
        for i in range(clip_count)
    ]
    (directory / "ntu.pkl").write_bytes(pickle.dumps(records))


def measure_reader(write_files, clip_count):
    write_files(directory := Path(tempfile.mkdtemp(dir=temporary_directory)), clip_count)
    return f"{clip_count / measure_seconds(lambda: feint.load_dataset(directory)):,.0f}"


def benchmark_report(budget_count, clip_count):
    """Run three attacks between three small models, and time only the report."""
    directory = Path(tempfile.mkdtemp(dir=temporary_directory))
    x, y = sample_labeled_values(clip_count, 3, 8, 25, 1)
    np.savez(directory / "own.npz", x_train=x[:60], y_train=y[:60], x_test=x, y_test=y, parents=NTU.bone_parents)
    (directory / "study.toml").write_text(
        "data = 'own.npz'\nmodels = ['stgcn', 'agcn', 'ctrgcn']\n"
        f"budgets = {[(i + 1) / 100 for i in range(budget_count)]}\n"
        "training = {width = 0.125, epochs = 1}\nshared.steps = 1\n"
        "attacks = [{method = 'ifgsm'}, {method = 'mifgsm'}, {method = 'dim'}]"
    )
    subprocess.check_output(
        [sys.executable, "-m", "feint", "run", "study.toml", "--out", "out"], cwd=directory, stderr=subprocess.STDOUT
    )
    results = Results.from_artifact(load_artifact(directory / "out/results.safetensors", "study"))
    print_row(
        f"{len(results.records)} result rows of {clip_count} clips",
        f"{measure_seconds(lambda: write_report_files(results, directory)):.1f}",
    )


WRITERS = (
    write_utd_mhad,
    write_nw_ucla,
    write_ntu,
    write_asf_amc,
    write_bvh,
    write_npz,
    write_robustbenchhar,
    write_transfer_adv_data,
    write_agcn_npy,
    write_ctrgcn_npz,
    write_pyskl,
)
feint.tune_allocator()
with tempfile.TemporaryDirectory() as temporary_directory:
    os.environ["FEINT_CACHE"] = temporary_directory
    print_row("format", "clips a second, of 300", "of 3,000")
    print_row("---", "--:", "--:")
    for write_files in WRITERS:
        if (name := write_files.__name__.removeprefix("write_").replace("_", "-")) in sys.argv[1:] or not sys.argv[1:]:
            print_row(name, measure_reader(write_files, 300), measure_reader(write_files, 3000))
    if "report" in sys.argv[1:] or not sys.argv[1:]:
        print()
        print_row("report", "seconds")
        print_row("---", "--:")
        benchmark_report(1, 64)
        benchmark_report(10, 256)
