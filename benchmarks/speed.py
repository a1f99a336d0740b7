"""Print the table of docs/speed.md. Run it on an idle machine.

    python benchmarks/speed.py [--peers PYTHON] [--photos DATA] [NAME ...]

Everything goes through the public interface at default settings, including building the inference model.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import torch
from common import (
    RELEASE_IN_YARDSTICKS,
    build_classifier,
    make_random_walks,
    make_training_step,
    measure_medians,
    measure_seconds,
    measure_yardstick,
    print_row,
    run_peer_benchmark,
    write_ntu_files,
)

import feint
from feint.attacks import MIFGSM, TASAR
from feint.models.inference import compute_input_gradient, optimize_for_inference
from feint.runtime.device import describe_hardware
from feint.skeleton import tvar
from feint.skeleton.layout import NTU

DOMAIN, BUDGET = feint.SkeletonDomain(layout=NTU, persons=2), feint.Linf(0.01)
TVAR_SECONDS_IN_R = 10.6  # seconds for one single-person clip


def benchmark_steps():
    (x, y), speed_ups = make_random_walks(8, DOMAIN), {"default": [], "float32": []}
    single_person_x = x * torch.tensor([1.0, 0.0])
    for name, yardstick_multiple in RELEASE_IN_YARDSTICKS.items():
        model, max_step_count = build_classifier(name, DOMAIN), 8 if yardstick_multiple < 10 else 4
        runs = [
            (x, "auto", max_step_count),
            (single_person_x, "auto", max_step_count),
            (x, "float32", max_step_count // 2),
        ]
        times, yardstick_times = [], [measure_yardstick()]
        for inputs, precision, step_count in runs:
            attack = MIFGSM(steps=step_count, precision=precision)
            attack.replace(steps=1)(model, inputs, y, BUDGET)
            times.append(measure_seconds(lambda: attack(model, inputs, y, BUDGET)) / step_count / len(x))  # noqa: B023
        release_seconds = yardstick_multiple * min(*yardstick_times, measure_yardstick())
        speed_ups["default"].append(release_seconds / times[0])
        speed_ups["float32"].append(release_seconds / times[2])
        comparison = f"{release_seconds / times[0]:.1f}x; float32 {release_seconds / times[2]:.1f}x"
        comparison += f"; one person {times[0] / times[1]:.1f}x faster"
        print_row(
            f"attack step, {name}",
            f"{times[0] * 1e3:.1f} ms a clip",
            f"the release, estimated at {release_seconds * 1e3:.0f} ms",
            comparison,
        )
    means = {kind: geometric_mean(values) for kind, values in speed_ups.items()}
    print_row(
        "attack step, geometric mean", "", "the release", f"{means['default']:.1f}x; float32 {means['float32']:.1f}x"
    )


def benchmark_tasar():
    model, (x, y) = build_classifier("stgcn", DOMAIN), make_random_walks(8, DOMAIN)
    fitted, baseline = TASAR(steps=20).fit(model, feint.Split.of(*make_random_walks(32, DOMAIN))), MIFGSM(steps=20)
    feint_seconds, baseline_seconds = measure_medians(
        lambda: fitted(model, x, y, BUDGET), lambda: baseline(model, x, y, BUDGET)
    )
    print_row(
        "TASAR, 20 steps on stgcn, TV-AR included",
        f"{feint_seconds:.2f} s",
        f"Feint's MI-FGSM, {baseline_seconds:.2f} s",
        f"costs {feint_seconds / baseline_seconds:.2f}x",
    )
    clip_seconds = measure_medians(lambda: tvar.make_motion_filters(x[..., :1]))[0] / len(x)
    print_row(
        "TV-AR, both orders, with bandwidth search",
        f"{clip_seconds * 1e3:.1f} ms a clip",
        f"tvReg in R, {TVAR_SECONDS_IN_R} s",
        f"{TVAR_SECONDS_IN_R / clip_seconds:.0f}x",
    )


def benchmark_heads():
    """Use single-person clips, for which the baseline prediction pass is cheapest."""
    model, (x, y) = build_classifier("stgcn", DOMAIN), make_random_walks(10_000, DOMAIN)
    train = feint.Split.of(x.mul_(torch.tensor([1.0, 0.0])), y)
    prediction_seconds = (
        measure_seconds(lambda: train[:2000].map_batches(optimize_for_inference(model).predict_logits))
        * len(train)
        / 2000
    )
    fit_seconds = measure_seconds(lambda: TASAR().fit(model, train))
    comparison = f"one prediction pass, {prediction_seconds:.0f} s"
    print_row(
        "fitting TASAR's heads on 10,000 clips",
        f"{fit_seconds:.0f} s",
        comparison,
        f"costs {fit_seconds / prediction_seconds:.2f}x",
    )


def benchmark_training():
    for name in RELEASE_IN_YARDSTICKS:
        auto_seconds, baseline_seconds = measure_medians(
            make_training_step(name, DOMAIN, 8), make_training_step(name, DOMAIN, 8, "float32"), repeat_count=1
        )
        print_row(
            f"training step, {name}",
            f"{auto_seconds / 8e-3:.0f} ms a clip",
            f"Feint in float32, {baseline_seconds / 8e-3:.0f} ms",
            f"{baseline_seconds / auto_seconds:.1f}x",
        )


def benchmark_images():
    x, y, step_count = torch.rand(8, 3, 224, 224), torch.arange(8), 10
    for name in ("resnet18", "resnet50"):
        model = feint.load_model(f"timm:{name}.tv_in1k")
        (baseline_seconds,) = measure_medians(
            lambda model=model: model(x.clone().requires_grad_()).amax(1).sum().backward(), repeat_count=2
        )
        (one_step_seconds,) = measure_medians(lambda model=model: MIFGSM(steps=1)(model, x, y, BUDGET), repeat_count=1)
        total_seconds = measure_seconds(lambda model=model: MIFGSM(steps=step_count)(model, x, y, BUDGET))
        step_seconds = (total_seconds - one_step_seconds) / (step_count - 1)
        print_row(
            f"attack step, {name}",
            f"{step_seconds / 8e-3:.1f} ms an image",
            f"float32 backward(), {baseline_seconds / 8e-3:.0f} ms",
            f"{baseline_seconds / step_seconds:.1f}x",
        )
    if arguments.peers:
        peer, peer_seconds = min(
            run_peer_benchmark(arguments.peers, "mifgsm", x, y, step_count).items(), key=lambda item: item[1]
        )
        print_row(
            f"MI-FGSM, {step_count} steps on 8 images, resnet50",
            f"{total_seconds:.1f} s",
            f"the fastest peer, {peer}, {peer_seconds:.1f} s",
            f"{peer_seconds / total_seconds:.1f}x",
        )


def benchmark_uap():
    """Run ART once over 100 images. Double `passes` until Feint matches its ntFR, or takes a fifth of its time."""
    if not (arguments.peers and arguments.photos):
        return
    model, budget = feint.load_model("timm:resnet18.tv_in1k"), feint.Linf("10/255")
    data, victim = feint.load_dataset(arguments.photos, like=model), optimize_for_inference(model)
    train, x = data.train.sample(100), data.test.x
    clean = victim.predict(x)

    def compute_fooling_rate(delta):
        return float((victim.predict((x + delta).clamp(0, 1)) != clean).float().mean())

    baseline_seconds = run_peer_benchmark(
        arguments.peers, "uap", train.x, budget.eps, str(temporary_directory / "art.pt")
    )
    art_rate = compute_fooling_rate(torch.load(temporary_directory / "art.pt"))
    comparison = f"ART, {baseline_seconds:.0f} s to {art_rate:.1%}"
    for options in ({"overshoot": 4}, {}):  # the first takes steps about as long as ART's
        pass_count, feint_seconds, feint_rate = 200, 0, 0
        while feint_rate < art_rate and feint_seconds < baseline_seconds / 5:
            pass_count, start_time = 2 * pass_count, time.perf_counter()
            delta = (
                feint.universal.UAP(preset="paper", passes=pass_count, enough=1, **options)
                .fit(model, train, budget)
                .delta
            )
            feint_seconds, feint_rate = time.perf_counter() - start_time, compute_fooling_rate(delta)
        result = f"{baseline_seconds / feint_seconds:.1f}x" if feint_rate >= art_rate else "not reached"
        print_row(f"UAP on resnet18 {options or ''}", f"{feint_seconds:.0f} s to {feint_rate:.1%}", comparison, result)


def benchmark_study():
    """Compare the command's total time, report included, with that of its model passes alone."""
    clip_count, step_count, model = 64, 100, build_classifier("stgcn", DOMAIN)
    x, y = make_random_walks(clip_count, DOMAIN)
    x = x * torch.tensor([1.0, 0.0])
    feint.save_model(model, temporary_directory / "model.safetensors")
    np.savez(temporary_directory / "clips.npz", x_train=x, y_train=y, x_test=x, y_test=y, parents=NTU.bone_parents)
    (temporary_directory / "study.toml").write_text(
        f"data = 'clips.npz'\nmodels = ['model.safetensors']\nbudgets = [0.01]\nchecks = false\n"
        f"attacks = [{{method = 'mifgsm', steps = {step_count}}}]"
    )
    command = [sys.executable, "-m", "feint", "run", "study.toml"]
    total_seconds = measure_seconds(
        lambda: subprocess.run(command, cwd=temporary_directory, check=True, stdout=subprocess.DEVNULL)
    )
    batch, float32_model = x[:8].clone().requires_grad_(), optimize_for_inference(model, precision="float32")
    forward = optimize_for_inference(model).bind_mask(DOMAIN.get_perturbation_mask(batch))
    step_seconds, prediction_seconds = measure_medians(
        lambda: compute_input_gradient(forward(batch).amax((1, 2)), batch),
        lambda: float32_model.predict(batch),
        repeat_count=15,
    )
    bare_seconds = (
        clip_count / 8 * (step_count * step_seconds + 3 * prediction_seconds)
    )  # clean, attacked and noisy clips are predicted
    print_row(
        f"`feint run`, {step_count} steps on {clip_count} clips",
        f"{total_seconds:.0f} s",
        f"its passes, {bare_seconds:.0f} s",
        f"costs {total_seconds / bare_seconds:.2f}x",
    )


def benchmark_reading():
    """Prepare one-person NTU files of 90 frames, the real data's mean."""
    write_ntu_files(temporary_directory / "ntu", arguments.files, frames=90)
    elapsed = measure_seconds(lambda: feint.load_dataset(temporary_directory / "ntu"))
    print_row(f"preparing {arguments.files:,} NTU files", f"{arguments.files / elapsed:.0f} files a second", "", "")


def benchmark_start():
    for command in ("--help", "list"):
        (elapsed,) = measure_medians(
            lambda command=command: subprocess.check_output([sys.executable, "-m", "feint", command])
        )
        print_row(f"`feint {command}`", f"{elapsed:.2f} s", "", "")


benchmarks = {
    "steps": benchmark_steps,
    "tasar": benchmark_tasar,
    "heads": benchmark_heads,
    "training": benchmark_training,
    "images": benchmark_images,
    "uap": benchmark_uap,
    "study": benchmark_study,
    "reading": benchmark_reading,
    "start": benchmark_start,
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help=", ".join(benchmarks))
parser.add_argument("--peers", help="the Python of an environment with benchmarks/peers.txt installed")
parser.add_argument("--photos", help="an image data set with a training and a test split, for UAP")
parser.add_argument("--files", type=int, default=3000)
arguments = parser.parse_args()
feint.tune_allocator()  # the yardstick and the float32 baselines get the same allocator as Feint
with tempfile.TemporaryDirectory() as directory:
    temporary_directory, os.environ["FEINT_CACHE"] = Path(directory), directory
    print(f"{describe_hardware()}; PyTorch {torch.__version__}; yardstick {measure_yardstick() * 1e3:.1f} ms\n")
    print_row("operation", "Feint", "baseline", "speed-up")
    print_row(*["---"] * 4)
    for name in arguments.names or benchmarks:
        benchmarks[name]()
