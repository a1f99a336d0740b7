"""Estimating how long a study's tasks take."""

import time
from collections.abc import Mapping, Sequence

from feint.models.classifier import Classifier
from feint.models.inference import compute_input_gradient, optimize_for_inference
from feint.models.victim import make_victim
from feint.study.tasks import PredictTask, Task

MAX_TIMING_BATCH_SIZE = 32


def estimate_seconds(tasks: Sequence[Task], models: Mapping[str, Classifier]) -> list[float]:
    """Estimate each task's duration from a few timed passes through each model on this machine."""
    names = {name for task in tasks for name in task.estimate_passes()}
    differentiated = {name for task in tasks if not isinstance(task, PredictTask) for name in task.estimate_passes()}
    seconds_per_pass = {name: _time_pass(models[name], name in differentiated) for name in names}
    return [sum(seconds_per_pass[name] * count for name, count in task.estimate_passes().items()) for task in tasks]


def _time_pass(model: Classifier, with_gradient: bool) -> float:
    inference_model = optimize_for_inference(model) if with_gradient else make_victim(model)
    batch_size = min(inference_model.chunk_size, MAX_TIMING_BATCH_SIZE)
    x = model.domain.get_input_statistics()[0].repeat_interleave(batch_size, 0).to(inference_model.device)
    for _ in range(2):  # the first pass warms up
        start_time = time.perf_counter()
        if with_gradient:
            compute_input_gradient(inference_model(x.requires_grad_()).amax(1), x).cpu()
        else:
            inference_model.predict_logits(x).cpu()
    return (time.perf_counter() - start_time) / batch_size
