import json
import sys

import numpy as np
import pytest
import torch
from support.commands import run_evaluate
from support.user_models import RecurrentModel, flatten_frames, train_frame_model
from torch import nn

import feint

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


@pytest.fixture(scope="module")
def frame_model(data):
    return train_frame_model(data.train)


@pytest.fixture(scope="module")
def script_path(frame_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "frames.pt"
    torch.jit.trace(frame_model, torch.zeros(2, 16, 60)).save(path)
    return path


@pytest.fixture
def onnx():
    pytest.importorskip("onnxruntime", reason="needs the onnx extra")
    return pytest.importorskip("onnx", reason="needs the onnx extra")


def write_linear_onnx(onnx, path, weight, input_shape):
    """Write flatten(x) @ weight.T, with the weight in an external data file."""
    helper, dtype = onnx.helper, onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        [helper.make_node("Flatten", ["x"], ["flat"]), helper.make_node("Gemm", ["flat", "weight"], ["y"], transB=1)],
        "linear",
        [helper.make_tensor_value_info("x", dtype, input_shape)],
        [helper.make_tensor_value_info("y", dtype, [input_shape[0], len(weight)])],
        [onnx.numpy_helper.from_array(weight.detach().numpy(), "weight")],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    return path


@pytest.mark.parametrize("batch_size", ["N", 1, 4])
def test_onnx_file_predicts_batches_of_any_size_in_its_declared_layout(batch_size, onnx, data, clips, tmp_path):
    weight, (x, y) = torch.randn(8, 960), clips
    model = feint.load_model(write_linear_onnx(onnx, tmp_path / "m.onnx", weight, [batch_size, 16, 20, 3]), data.domain)
    assert torch.allclose(model.predict_logits(x), flatten_frames(x).flatten(1) @ weight.T, atol=1e-4)
    with pytest.raises(feint.FeintError, match="victim but not a surrogate"):
        feint.attacks.IFGSM(steps=1)(model, x, y, feint.Linf(0.01))


def test_onnx_fingerprint_covers_external_data(onnx, tmp_path):
    path = write_linear_onnx(onnx, tmp_path / "m.onnx", torch.randn(4, 192), [1, 8, 8, 3])
    before = feint.load_model(path)
    assert (before.domain.size, before.cache_key) == (8, feint.load_model(path).cache_key)
    np.ones(4 * 192, "f4").tofile(tmp_path / "weights.bin")
    after = feint.load_model(path)
    assert before.fingerprint != after.fingerprint
    assert before.cache_key != after.cache_key
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(feint.FeintError, match=r"m\.onnx cannot be read"):
        feint.load_model(path)


def test_onnx_copy_of_a_module_shares_its_weight_hashes(onnx, data, tmp_path):
    module = nn.Sequential(nn.Flatten(), nn.Linear(960, 8, bias=False))
    path = write_linear_onnx(onnx, tmp_path / "m.onnx", module[1].weight, ["N", 3, 16, 20, 1])
    assert feint.load_model(path, data.domain).weight_hashes & feint.Classifier(module, data.domain).weight_hashes


def test_declared_shape_that_does_not_fit_is_reported(onnx, data, tmp_path):
    path = write_linear_onnx(onnx, tmp_path / "m.onnx", torch.randn(8, 1800), ["N", 30, 60])
    with pytest.raises(feint.FeintError, match=r"takes inputs of shape \(any, 30, 60\)"):
        feint.load_model(path, data.domain)


def test_onnx_file_without_the_extra_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    (tmp_path / "m.onnx").write_bytes(b"\x08\x09")
    with pytest.raises(feint.FeintError, match="'onnx' extra"):
        feint.load_model(tmp_path / "m.onnx")


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_exported_program_needs_trust_and_keeps_its_gradient(is_dynamic, convnet, images, tmp_path):
    path, x = tmp_path / "m.pt2", images[0][:7].clone().requires_grad_()
    shapes = [{0: torch.export.Dim("batch", max=5)}] if is_dynamic else None
    torch.export.save(torch.export.export(convnet.module, (images[0][:3].clone(),), dynamic_shapes=shapes), path)
    with pytest.raises(feint.FeintError, match="--trust-model-code"):
        feint.load_model(path)
    model = feint.load_model(path, trust_model_code=True).eval()
    assert model.domain == convnet.domain
    assert torch.allclose(*(torch.autograd.grad(each(x)[:, 0].sum(), x)[0] for each in (model, convnet)), atol=1e-5)


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm2d(3)])
def test_program_exported_in_training_mode_is_rejected(layer, tmp_path):
    program = torch.export.export(nn.Sequential(layer, nn.Flatten()), (torch.zeros(2, 3, 4, 4),))
    torch.export.save(program, tmp_path / "m.pt2")
    with pytest.raises(feint.FeintError, match="training mode"):
        feint.load_model(tmp_path / "m.pt2", trust_model_code=True)


def test_scripted_recurrent_model_is_recognized(data, clips, tmp_path):
    torch.jit.script(RecurrentModel()).save(tmp_path / "m.pt")
    model = feint.load_model(tmp_path / "m.pt", data.domain, input_layout="N,T,V*C", trust_model_code=True)
    assert model.adapter.model.is_recurrent
    assert torch.allclose(model(clips[0]), RecurrentModel()(flatten_frames(clips[0])), atol=1e-6)


@pytest.mark.parametrize("is_zip", [False, True])
def test_torch_save_file_gets_instructions(is_zip, mlp, tmp_path):
    for contents in (mlp.module, mlp.module.state_dict()):
        torch.save(contents, tmp_path / "m.pt", _use_new_zipfile_serialization=is_zip)
        with pytest.raises(feint.FeintError, match=r"`feint import`, or give package\.module:function"):
            feint.load_model(tmp_path / "m.pt", trust_model_code=True)


def test_commands_take_a_torchscript_file_and_layouts(cli, script_path, network_path, data_path, tmp_path):
    path = tmp_path / "a.safetensors"
    attack = ["attack", "ifgsm", "--model", script_path, "--data", data_path, "--eps", 0.1, "--steps", 2, "--out", path]
    assert "--trust-model-code" in cli(*attack, expect=2).err
    assert "input layout N,T,V*C" in cli(*attack, "--trust-model-code").err
    for layouts in (["NT(VC)"], ["NT(VC)", "auto"]):
        options = ["--trust-model-code", *(f"--input-layout={layout}" for layout in layouts)]
        assert "white" in json.dumps(run_evaluate(cli, path, script_path, network_path, options=options)["results"][0])
    assert "states its own" in cli("evaluate", path, "--model", network_path, "--input-layout", "NTVC", expect=2).err


@pytest.mark.parametrize("options", [[], pytest.param(["--ray", "local"], marks=pytest.mark.slow)])
def test_study_takes_layouts_per_model_and_trust_only_as_a_flag(options, cli, script_path, data_path, tmp_path):
    study = tmp_path / "study.toml"
    study.write_text(f"""
        data = '{data_path}'
        budgets = [0.05]
        attacks = [{{ method = "ifgsm", steps = 1 }}]
        surrogates = ["inferred"]
        models.inferred.load = '{script_path}'
        models.recurrent = {{ load = "support.user_models:RecurrentModel", input_layout = "N,T,C*V" }}
    """)
    run = ["run", study, "--out", tmp_path / "out"]
    assert "--trust-model-code" in cli(*run, expect=2).err
    for key in ("trust_model_code", "models.inferred.trust_model_code"):
        assert "Unknown" in cli(*run, "--set", f"{key}=true", expect=2).err
    cli(*run, "--trust-model-code", *options)
    assert "Tasks: 0 run" in cli(*run, "--trust-model-code").err
    assert "Tasks: 3 run" in cli(*run, "--trust-model-code", "--set", "models.recurrent.input_layout=NT(VC)").err
