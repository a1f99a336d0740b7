"""Time other libraries. Run by speed.py with the Python of their own environment; prints JSON."""

import json
import random
import sys

import timm
import torch
from common import measure_seconds


def load_normalized_model(name):
    from torchvision.transforms import Normalize

    return torch.nn.Sequential(
        Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), timm.create_model(name, pretrained=True)
    ).eval()


def benchmark_mifgsm(x, y, step_count):
    import foolbox
    import torchattack
    import torchattacks

    model, eps = load_normalized_model("resnet50.tv_in1k").to(x.device), 8 / 255
    wrapped = foolbox.PyTorchModel(model, bounds=(0, 1))
    attacks = {
        "torchattacks": torchattacks.MIFGSM(model, eps=eps, alpha=eps / 4, steps=step_count),
        "torchattack": torchattack.MIFGSM(model, normalize=lambda x: x, eps=eps, alpha=eps / 4, steps=step_count),
        "Foolbox": lambda x, y: foolbox.attacks.MIFGSM(steps=step_count, rel_stepsize=0.25).run(
            wrapped, x, y, epsilon=eps
        ),
    }
    times = {}
    for name, attack in attacks.items():
        measure_seconds(lambda attack=attack: attack(x, y) if x.is_cuda else model(x).sum().backward())  # warms up
        times[name] = measure_seconds(lambda attack=attack: attack(x, y))
    return times


def benchmark_uap(x, eps, output_path):
    """Run one epoch over `x`, save the perturbation to `output_path`, and return the seconds.

    DeepFool gets the paper's overshoot and step count, as in Feint. docs/speed.md says why its steps are longer.
    """
    from art.attacks.evasion import UniversalPerturbation
    from art.estimators.classification import PyTorchClassifier

    loss = torch.nn.CrossEntropyLoss()
    model = PyTorchClassifier(load_normalized_model("resnet18.tv_in1k"), loss, x.shape[1:], 1000, clip_values=(0, 1))
    deepfool = {"epsilon": 0.02, "max_iter": 10, "verbose": False}
    attack = UniversalPerturbation(model, "deepfool", deepfool, max_iter=1, eps=eps, verbose=False)
    random.seed(0)
    elapsed = measure_seconds(lambda: attack.generate(x.numpy()))
    torch.save(torch.from_numpy(attack.noise), output_path)
    return elapsed


BENCHMARKS = {"mifgsm": benchmark_mifgsm, "uap": benchmark_uap}
print(json.dumps(BENCHMARKS[sys.argv[1]](*torch.load(sys.argv[2]))))
