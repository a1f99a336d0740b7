"""Small models and generated files for the tests. Study files name the builders here by import path."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import feint

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def get_shared_path(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs ../shared/{name}, which is not part of the repository")
    return SHARED / name


def train_mlp(train, seed):
    torch.manual_seed(seed)
    x, y = train.x, train.y
    module = nn.Sequential(nn.Flatten(), nn.Linear(x[0].numel(), 32), nn.Tanh(), nn.Linear(32, int(y.max()) + 1))
    optimizer = torch.optim.Adam(module.parameters(), 3e-3)
    for _ in range(120):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(x), y).backward()
        optimizer.step()
    optimizer.zero_grad()
    return module.eval()


def build_convnet(classes=4):
    torch.manual_seed(0)
    module = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.BatchNorm1d(32), nn.Linear(32, classes)),
    )
    with torch.no_grad():
        for _ in range(60):  # updates the running statistics, so that all classes occur
            module(nn.functional.interpolate(torch.rand(32, 3, 2, 2), 16, mode="bilinear"))
    return module.eval()


def build_image_model():
    return feint.Classifier(build_convnet(), feint.ImageDomain(size=16))


def build_larger_image_model():
    return feint.Classifier(build_convnet(), feint.ImageDomain(size=24))


def build_bare_skeleton_module():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 20, 8))


class WrappedModule(nn.Module):
    """A module with a function before it, and another after."""

    def __init__(self, module, before=None, after=None):
        super().__init__()
        self.module, self.before, self.after = module, before or (lambda x: x), after or (lambda x: x)

    def forward(self, x):
        return self.after(self.module(self.before(x)))


def wrap_model(model, **functions):
    return feint.Classifier(WrappedModule(model.module, **functions), model.domain)


class FailingAttack(feint.attacks.IFGSM):
    def recipe(self, run):
        raise RuntimeError("deliberate failure")


def make_standing_clip(frames, seed=0):
    """A tall, slightly moving body of 25 joints, 3 m from the camera."""
    rng = np.random.default_rng(seed)
    pose = np.random.default_rng(0).uniform(-1, 1, (25, 3)) * (0.25, 0.9, 0.1) + (0, 0, 3)
    return (pose + rng.normal(0, 0.01, (frames, 25, 3))).round(5)


def format_ntu_file(frames):
    """Write NTU's format from a list of frames, each a dict from body id to (25, 3) joints."""
    lines = [str(len(frames))]
    for bodies in frames:
        lines.append(str(len(bodies)))
        for body, joints in bodies.items():
            lines += [f"{body} 0 1 2 0 0 0 0.1 -0.2 2", "25"]
            lines += [
                f"{x} {y} {z} 260.1234 190.1234 1000.123 510.1234 0.123456 -1.5E-05 0.98765 0.01 2"
                for x, y, z in joints
            ]
    return "\n".join(lines) + "\n"


def write_ntu(directory, actions=(1, 2, 3), subjects=(1, 2, 3, 6), frames=14):
    directory.mkdir(parents=True, exist_ok=True)
    for action in actions:
        for subject in subjects:
            body = make_standing_clip(frames, seed=100 * action + subject)
            body[:, 4 + action % 20, 0] += np.linspace(0, 0.3, frames)
            name = f"S00{1 + subject % 2}C00{1 + subject % 3}P{subject:03}R001A{action:03}.skeleton"
            (directory / name).write_text(format_ntu_file([{72057594037930001: joints} for joints in body]))
    return directory


def write_images(directory, x, y):
    from PIL import Image

    directory.mkdir(parents=True, exist_ok=True)
    lines = ["file,label,split"]
    for index, (image, label) in enumerate(zip(x, y.tolist(), strict=True)):
        Image.fromarray((255 * image).round().byte().permute(1, 2, 0).numpy()).save(directory / f"{index}.png")
        lines.append(f"{index}.png,{label},{'test' if index % 2 else 'fit'}")
    (directory / "labels.csv").write_text("\n".join(lines) + "\n")
    return directory / "labels.csv"


def read_results(directory):
    """Read results.csv, without the timings."""
    with (directory / "results.csv").open(newline="") as file:
        return [{key: value for key, value in row.items() if key != "seconds"} for row in csv.DictReader(file)]
