"""Audit a model of your own: attack it directly, and by black-box transfer from a surrogate.

python examples/audit_your_model.py path/to/skeleton/data
"""

import sys

import torch
from torch import nn

import feint

feint.tune_allocator()
data = feint.load_dataset(sys.argv[1])

# Any module that maps (N, 3, frames, joints, persons) to logits works. This one is trained here.
torch.manual_seed(0)
module = nn.Sequential(nn.Flatten(), nn.LazyLinear(64), nn.ReLU(), nn.Linear(64, data.classes))
module(data.train[:1].x)
optimizer = torch.optim.Adam(module.parameters(), 1e-3)
for epoch in range(30):
    for x, y in data.train.shuffled(epoch).batches(32):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(x), y).backward()
        optimizer.step()

victim = feint.Classifier(module, domain=data.domain)
surrogate = feint.train("stgcn", data, width=0.125, epochs=5)

sample = data.test.sample(32)
budget = feint.Linf(0.05)
for name, attacked_model in [("white-box", victim), ("transferred", surrogate)]:
    tasar = feint.attacks.TASAR(steps=10).fit(attacked_model, data.train)
    adversarial = tasar(attacked_model, sample.x, sample.y, budget)
    predictions = feint.evaluate(victim, sample.x, adversarial, sample.y, budget)
    print(f"{name}: {predictions.success}; noise: {predictions.control.success}")
