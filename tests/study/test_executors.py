import pytest
import torch
from support.devices import ProbeTask

from feint import FeintError
from feint.study.executors import FatalDeviceError, run_task


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize(
    "cause",
    [RuntimeError("CUDA error: an illegal memory access was encountered\nHints"), torch.AcceleratorError("ECC error")],
)
def test_fatal_cuda_errors_are_raised(cause: Exception, is_wrapped: bool) -> None:
    wrapper = FeintError("The model fails")
    wrapper.__cause__ = cause
    with pytest.raises(FatalDeviceError, match=r"'probe' left the GPU unusable.*(encountered|ECC error)\. Finished"):
        run_task(ProbeTask(wrapper if is_wrapped else cause))


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("CUDA error: out of memory"), RuntimeError("shapes")],
)
def test_recoverable_errors_fail_only_their_task(error: Exception) -> None:
    assert run_task(ProbeTask(error)).error == f"{type(error).__name__}: {error}"
