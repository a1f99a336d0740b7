import torch
from support import wrap_model

import feint
from feint.runtime.device import disable_tf32


def test_tf32_is_disabled_in_the_backward_pass_and_then_restored(mlp, clips, request):
    backends, precisions = (torch.backends.cudnn.conv, torch.backends.cudnn.rnn, torch.backends.cuda.matmul), set()
    request.addfinalizer(lambda: setattr(backends[2], "fp32_precision", "none"))
    backends[2].fp32_precision = "tf32"

    def record_precision(logits):
        if logits.requires_grad:
            logits.register_hook(lambda _: precisions.update(backend.fp32_precision for backend in backends))
        return logits

    feint.attacks.IFGSM(steps=1, precision="float32")(wrap_model(mlp, after=record_precision), *clips, feint.Linf(0.1))
    assert precisions == {"ieee"}
    with disable_tf32():
        assert not torch.backends.cudnn.allow_tf32
    assert [backend.fp32_precision for backend in backends] == ["tf32"] * 3
