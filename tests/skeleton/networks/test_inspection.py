import re
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import get_shared_path
from support.golden import load_golden_case

import feint
from feint.models.inference import optimize_for_inference
from feint.skeleton.layout import COCO, COCO_18, NTU, NW_UCLA
from feint.skeleton.networks.config import NetworkConfig
from feint.skeleton.networks.importing import copy_weights
from feint.skeleton.networks.spec import inspect_checkpoint

PATH = Path("model.pth")
LAYOUTS = {25: NTU, 20: NW_UCLA, 18: COCO_18, 17: COCO}
GOLDEN_CASES = [
    *(f"{name}-official-ntu60" for name in ("stgcn", "agcn", "ctrgcn", "msg3d")),
    *(f"{name}-official-kinetics" for name in ("stgcn", "agcn")),
    "ctrgcn-official-nwucla",
    "stgcn-pyskl-ntu60",
    "stgcnpp-pyskl-ntu60",
    "stgcnpp-pyskl-coco",
]


def build_from_state(network, state, x):
    info = inspect_checkpoint(network, state, PATH)
    assert (info.channel_count, info.joint_count) == (x.shape[1], x.shape[3])
    assert info.person_count in (None, x.shape[4]) and info.frame_count in (None, x.shape[2])
    domain = feint.SkeletonDomain(layout=LAYOUTS[info.joint_count], frames=x.shape[2], persons=x.shape[4])
    config = NetworkConfig.from_checkpoint(network, info, source=info.sources[-1], class_count=info.class_count)
    module = config.build(domain).eval()
    copy_weights(module.backbones[0], network, state, PATH)
    return feint.Classifier(module, domain, metadata={"source": config.model_dump()})


@pytest.mark.parametrize("case", GOLDEN_CASES)
def test_inferred_network_reproduces_golden_logits_and_gradients(case):
    state, expected = load_golden_case(case)
    model = build_from_state(case.split("-")[0], state, expected["input"])
    fused = optimize_for_inference(model, precision="float32")
    # The second clip has no second person, whom the fused network skips.
    for index, is_fused in ((0, False), (0, True), (1, True)):
        x, labels, logits, gradient = (expected[key][[index]] for key in ("input", "labels", "logits", "input_grad"))
        mask = model.domain.get_perturbation_mask(x)
        actual = fused.bind_mask(mask)(x.requires_grad_()).sum(1) if is_fused else model(x.requires_grad_())
        torch.testing.assert_close(actual, logits, atol=1e-4, rtol=0)
        (actual_gradient,) = torch.autograd.grad(F.cross_entropy(actual, labels), x)
        assert ((actual_gradient - gradient) * mask).norm() < 2e-2 * (gradient * mask).norm()


@pytest.mark.parametrize("name", ["stgcn-official", "stgcnpp-pyskl", "stgcnpp-pyskl-noise", "ctrgcn-pyskl", "sgn"])
def test_inferred_network_reproduces_logits_of_trained_checkpoint(name):
    directory = get_shared_path("pretrained")
    with torch.serialization.safe_globals([np._core.multiarray.scalar, np.dtype, np.dtypes.Float64DType]):
        contents = torch.load(directory / f"{name}.pth")
    with np.load(directory / "expected.npz") as arrays:
        x, expected = (torch.from_numpy(arrays[f"{kind}_{name}"][:2]) for kind in ("input", "logits"))
    if name != "stgcn-official":
        x = (x.view(2, 1, 20, 25, 3) if name == "sgn" else x).permute(0, 4, 2, 3, 1)
    model = build_from_state(name.split("-")[0], contents.get("state_dict", contents), x)
    with torch.no_grad():
        torch.testing.assert_close(model(x[:1]), expected[:1], atol=1e-4, rtol=0)
    fused = optimize_for_inference(model, precision="float32")
    torch.testing.assert_close(fused.predict_logits(x), expected, atol=1e-4, rtol=0)


def test_inspect_checkpoint_infers_depth_and_widths():
    state = load_golden_case("stgcnpp-pyskl-coco")[0]
    state = {
        key.replace("fc_cls", "fc"): value for key, value in state.items() if not re.match(r"backbone.gcn.[5-9]", key)
    }
    state["cls_head.fc.weight"] = state["cls_head.fc.weight"][:, :128]
    info = inspect_checkpoint("stgcnpp", state, PATH)
    assert (info.sources, info.architecture.block_widths) == (("mmaction2",), (64, 64, 64, 64, 128))
    x = torch.rand(1, 3, 8, 17, 1)
    assert build_from_state("stgcnpp", state, x)(x).shape == (1, 60)


def test_inspect_checkpoint_infers_scale_counts_of_msg3d():
    state = load_golden_case("msg3d-official-ntu60")[0]
    for key, value in state.items():
        if key.endswith("A_res"):
            node_count = value.shape[1] // 25 * 18
            state[key] = torch.zeros(8 * node_count, node_count)
        elif key.endswith("mlp.layers.0.weight"):
            state[key] = torch.zeros(len(value), value.shape[1] // (13 if key.startswith("sgcn") else 6) * 8, 1, 1)
        elif key.startswith("data_bn") and value.ndim:
            state[key] = value[: 2 * 18 * 3]
    info = inspect_checkpoint("msg3d", state, PATH)
    assert (info.sources, info.architecture.scale_counts) == (("official",), (8, 8))
    x = torch.rand(1, 3, 8, 18, 2)
    assert build_from_state("msg3d", state, x)(x).shape == (1, 60)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"layer.weight": torch.ones(1)}, "first key is 'layer.weight'"),
        ({"compute_g1.g1.cnn.weight": torch.ones(1)}, "missing the key"),
        ({"st_gcn_networks.0.gcn.conv.weight": torch.ones(1)}, "do not fit stgcn"),
    ],
)
def test_inspect_checkpoint_rejects_unknown_and_malformed_state(state, message):
    with pytest.raises(feint.FeintError, match=f"model.pth.*{message}"):
        inspect_checkpoint("stgcn", state, PATH)


def test_inspect_checkpoint_names_network_that_fits():
    with pytest.raises(feint.FeintError, match="keys are those of stgcnpp"):
        inspect_checkpoint("stgcn", load_golden_case("stgcnpp-pyskl-coco")[0], PATH)
