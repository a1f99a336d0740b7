"""Choose the post-training defaults on validation data, with no victim and no test clip involved.

    python benchmarks/head_settings.py path/to/utd-mhad [--ba]

Prior and temperature are ranked by the validation cross-entropy of the sampled heads. The dual step's radius is
ranked by the same loss under the weight noise that the attack applies, since flatness is its purpose.
"""

import sys
from itertools import product

import torch

import feint
from feint.bayesian.finetuning import FineTuningConfig, fine_tune, flatten_weights, set_weights
from feint.bayesian.posterior import PosteriorConfig, sample_heads
from feint.core.tensor_ops import gather_class_scores
from feint.models.heads import HeadConfig
from feint.models.inference import optimize_for_inference

feint.tune_allocator()
data = feint.load_dataset(sys.argv[1])
model = feint.train("agcn", data)
inference_model, head_config = optimize_for_inference(model), HeadConfig.from_class_count(data.classes)


def compute_validation_loss(logits):
    return float(-gather_class_scores(logits.log_softmax(-1), data.validation.y).mean())


def tune_heads():
    train, validation = (
        feint.Split.of(inference_model.predict_stream_logits(data.train.x), data.train.y),
        inference_model.predict_stream_logits(data.validation.x),
    )
    print(f"backbone alone: {compute_validation_loss(validation.sum(1)):.4f}")
    for prior, temperature in product((0.03, 0.1, 0.3), (0.1, 1.0)):
        heads = sample_heads(head_config, train, PosteriorConfig(prior=prior, temperature=temperature, radius=0))
        loss = compute_validation_loss(head_config.apply_heads(heads["sampled"], validation).sum(1))
        print(f"prior {prior}, temperature {temperature}: {loss:.4f}")
    for radius in (0.001, 0.1, 0.3, 1.0):
        heads = sample_heads(head_config, train, PosteriorConfig(radius=radius))
        torch.manual_seed(0)
        noise = torch.randn(200, *heads["mean"].shape) * ((1.5 * heads["deviation"]).square() + 0.1**2).sqrt()
        loss = compute_validation_loss(
            head_config.apply_heads((heads["mean"] + noise).flatten(0, 1), validation).sum(1)
        )
        print(f"radius {radius}: {loss:.4f}")


def tune_ba():
    for radius in (0.001, 0.1, 1.0):
        module, standard_deviation = fine_tune(model, data.train, FineTuningConfig(radius=radius, epochs=2))
        mean, losses = flatten_weights(module), []
        torch.manual_seed(0)
        for _ in range(5):
            set_weights(module, torch.normal(mean, 1.5 * standard_deviation))
            losses.append(
                compute_validation_loss(inference_model.with_weights(module).predict_logits(data.validation.x))
            )
        print(f"BA radius {radius}: {sum(losses) / len(losses):.4f}")


tune_ba() if "--ba" in sys.argv else tune_heads()
