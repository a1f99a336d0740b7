"""Print each method's time over that of the bare model passes in it, at unusual shapes. Run it on an idle machine.

    python benchmarks/overheads.py [NAME ...]

The model is a full-width ST-GCN on one person. Overhead includes building the inference model, validation and any
generator's passes.
"""

import os
import sys
import tempfile
from functools import cache

from common import build_classifier, make_random_walks, measure_medians, measure_seconds, print_row

import feint
from feint import registry
from feint.evaluation.landscape import RING, Landscape
from feint.loading.methods import make_attack, make_universal_attack
from feint.models.inference import compute_input_gradient, optimize_for_inference
from feint.skeleton.layout import COCO, NTU

BUDGET = feint.Linf(0.01)
SHAPES = {
    "1 clip, 17 joints": (COCO, 60, 1, 40),
    "2 clips, 300 frames": (NTU, 300, 2, 10),
    "64 clips": (COCO, 60, 64, 4),
}
"""Layout, frame count, clip count, and the approximate gradient pass count for each clip."""
LOW_COST_OPTIONS = {"mig": {"scales": 4}, "ba": {"draws": 4, "epochs": 1}, "svre": {"inner_steps": 1}}
UNIVERSAL_OPTIONS = {
    "dt-uap": {"classes": "0-4", "target": 9},
    "cd-uap": {"classes": "0-4"},
    "ttp": {"target": 9, "preset": "paper"},
    "uap": {"preset": "paper"},
}


@cache
def make_problem(layout, frames):
    """Return a model, labeled clips, and a function for the seconds of one clip's gradient pass, by batch size."""
    domain = feint.SkeletonDomain(layout=layout, frames=frames)
    model, (x, y) = build_classifier("stgcn", domain, class_count=10), make_random_walks(64, domain, class_count=10)
    inference_model = optimize_for_inference(model)

    @cache
    def measure_bare_pass(clip_count):
        batch = x[: min(clip_count, inference_model.chunk_size)].clone().requires_grad_()
        return measure_medians(lambda: compute_input_gradient(inference_model(batch).amax(1), batch), repeat_count=5)[
            0
        ] / len(batch)

    return model, feint.Split.of(x, y), measure_bare_pass


def measure_attack_overhead(name, layout, frames, clip_count, pass_count):
    model, clips, measure_bare_pass = make_problem(layout, frames)
    method = make_attack(name, LOW_COST_OPTIONS.get(name, {}) | {"steps": 1, "early_stop": "never"})
    models = [model] * (2 if method.takes_ensemble else 1)
    method = method.replace(steps=max(pass_count // method.estimate_gradient_passes(len(models)), 1)).fit(
        models, clips[:32]
    )
    results = []
    elapsed = measure_seconds(
        lambda: results.append(method.run(models, clips[:clip_count].x, clips[:clip_count].y, BUDGET))
    )
    return elapsed / (results[0].gradient_passes * clip_count * measure_bare_pass(clip_count))


def measure_universal_overhead(name, pass_count):
    model, clips, measure_bare_pass = make_problem(COCO, 60)
    method = make_universal_attack(name, UNIVERSAL_OPTIONS.get(name, {}) | {"passes": pass_count})
    method, perturbations = method.replace(batch_size=min(method.batch_size, 16)), []
    elapsed = measure_seconds(lambda: perturbations.append(method.fit(model, clips, BUDGET)))
    return elapsed / (perturbations[0].metadata["gradient_passes"] * measure_bare_pass(method.batch_size))


def measure_defense_overhead(name, clip_count):
    """Count a training pass as 1.5 input gradients, and a forward pass as 0.5."""
    model, clips, measure_bare_pass = make_problem(COCO, 60)
    data = feint.Dataset("random", model.domain, list("abcdefghij"), clips[:clip_count], clips[:0], clips[:0])
    if name == "trades":
        elapsed = measure_seconds(
            lambda: feint.train("stgcn", data, epochs=1, defense=name, defense_options={"steps": 5})
        )
        return elapsed / (clip_count * measure_bare_pass(clip_count) * (5 + 0.5 + 2 * 1.5))
    return measure_seconds(lambda: feint.defenses.BEAT(epochs=1, steps=5).fit(model, data)) / (
        clip_count * measure_bare_pass(clip_count) * (2 * 5 + 2)
    )


def measure_landscape_overhead(_, clip_count):
    model, clips, measure_bare_pass = make_problem(COCO, 60)
    elapsed = measure_seconds(lambda: Landscape(grid=3, samples=clip_count, variants=("plain",)).measure(model, clips))
    return elapsed / (clip_count * measure_bare_pass(clip_count) * (9 + RING + 2) / 2)


def print_table(title, names, measure_overhead, columns):
    print_row(title, *columns)
    print_row("---", *["--:"] * len(columns))
    for name in names:
        if name in sys.argv[1:] or not sys.argv[1:]:
            print_row(name, *(f"{measure_overhead(name, *arguments):.2f}" for arguments in columns.values()))
    print()


feint.tune_allocator()
with tempfile.TemporaryDirectory() as os.environ["FEINT_CACHE"]:
    print_table("attack", [name for name in registry.ATTACKS if name != "noise"], measure_attack_overhead, SHAPES)
    print_table(
        "universal method",
        registry.UNIVERSAL,
        measure_universal_overhead,
        {"100 passes": [100], "1,000 passes": [1000]},
    )
    print_table("defense", registry.DEFENSES, measure_defense_overhead, {"6 clips": [6], "64 clips": [64]})
    print_table("analysis", ["landscape"], measure_landscape_overhead, {"6 clips": [6], "64 clips": [64]})
