"""Memory use on long clips."""

import pytest
import torch
from support.memory import AllocationRecorder

from feint.runtime.rng import PerSampleRNG
from feint.skeleton import transforms, tvar

OPERATIONS = {
    "motion gradient": lambda x: tvar.make_motion_filters(x.detach())[1](x),
    "diversify": lambda x: transforms.diversify_clips(x, PerSampleRNG(0, [1])),
    "augment": lambda x: transforms.augment_clips(x, PerSampleRNG(0, [1])),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_memory_is_linear_in_the_frame_count(name: str) -> None:
    def measure_max_bytes(frame_count: int) -> int:
        x = torch.randn(1, 3, frame_count, 1, 1, requires_grad=True)
        with AllocationRecorder() as recorder:
            OPERATIONS[name](x).sum().backward()
        return recorder.max_bytes

    assert measure_max_bytes(1600) < 5 * measure_max_bytes(400)
