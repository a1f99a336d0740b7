import pytest
import torch
from support.golden import load_golden_case

import feint
from feint.bayesian.posterior import Posterior
from feint.loading.checkpoints import import_model
from feint.models.inference import optimize_for_inference
from feint.registry import builtin
from feint.skeleton.networks.graph import BENCHMARK_NTU_PARENTS

BENCHMARK_NETWORKS = [name for name in builtin.NETWORKS if name not in ("stgcnpp", "sgn")]
CASES = [
    f"{name}-{data}" for name in BENCHMARK_NETWORKS for data in ("ntu60", "hdm05") if (name, data) != ("dgnn", "hdm05")
]


def save_checkpoint(contents, path):
    torch.save(contents, path)
    return path


@pytest.mark.parametrize("case", CASES)
def test_import_reproduces_reference_logits_and_gradients(case, tmp_path, cli):
    (state, expected), (name, dataset) = load_golden_case(case), case.split("-")
    cli(
        "import",
        name,
        save_checkpoint(state, tmp_path / "model.pth"),
        "--dataset",
        dataset,
        "--out",
        tmp_path / "m.safetensors",
    )
    model, x = feint.load_model(tmp_path / "m.safetensors"), expected["input"].requires_grad_()
    logits = model(x)
    torch.testing.assert_close(logits, expected["logits"], atol=1e-4, rtol=0)
    (gradient,) = torch.autograd.grad(torch.nn.functional.cross_entropy(logits, expected["labels"], reduction="sum"), x)
    mask = model.domain.get_perturbation_mask(x)
    assert ((gradient - expected["input_grad"]) * mask).norm() < 2e-2 * (expected["input_grad"] * mask).norm()
    # The second clip has no second person, whom the inference model skips.
    torch.testing.assert_close(
        optimize_for_inference(model, precision="float32").predict_logits(x[1:]), logits[1:], atol=1e-4, rtol=0
    )


def test_import_model_uses_second_checkpoint_as_bone_stream(tmp_path):
    state, expected = load_golden_case("agcn-ntu60")
    path, x = save_checkpoint(state, tmp_path / "model.pth"), expected["input"][:1]
    one_stream, two_streams = import_model("agcn", [path], "ntu60"), import_model("agcn", [path, path], "ntu60")
    torch.testing.assert_close(two_streams(x), one_stream(x) + one_stream(x - x[:, :, :, BENCHMARK_NTU_PARENTS]))


def test_import_model_accepts_nested_checkpoints_and_rejects_mismatched_ones(tmp_path):
    state, expected = load_golden_case("ctrgcn-hdm05")
    nested = {"state_dict": {f"module._orig_mod.{key}": value for key, value in state.items()}, "epoch": 3}
    model = import_model("ctrgcn", [save_checkpoint(nested, tmp_path / "nested.pth")], "hdm05")
    torch.testing.assert_close(model(expected["input"]), expected["logits"], atol=1e-4, rtol=0)
    for missing in ("fc.bias", "l3.gcn1.convs.1.conv2.weight", "l2.tcn1.branches.1.1.running_var"):
        with pytest.raises(feint.FeintError, match="missing"):
            import_model(
                "ctrgcn",
                [save_checkpoint({k: v for k, v in state.items() if k != missing}, tmp_path / "a.pth")],
                "hdm05",
            )
    with pytest.raises(feint.FeintError, match="--dataset"):
        import_model("ctrgcn", [tmp_path / "nested.pth"], "ntu60")
    with pytest.raises(feint.FeintError, match="another network"):
        import_model("stgcn", [tmp_path / "nested.pth"], "hdm05")


def test_import_model_rejects_missing_term_of_summed_bias(tmp_path):
    state, _ = load_golden_case("agcn-hdm05")
    del state["l2.gcn1.conv_d.1.bias"]
    with pytest.raises(feint.FeintError, match="missing"):
        import_model("agcn", [save_checkpoint(state, tmp_path / "model.pth")], "hdm05")


def test_import_preserves_released_head_architecture(tmp_path, cli):
    state, expected = load_golden_case("stgcn-hdm05")
    torch.manual_seed(0)
    heads = [torch.nn.Sequential(torch.nn.Linear(65, 65), torch.nn.Linear(65, 65)) for _ in range(2)]
    files = [save_checkpoint(head.state_dict(), tmp_path / f"{k}.pth") for k, head in enumerate(heads)]
    backbone, x, z = save_checkpoint(state, tmp_path / "model.pth"), expected["input"], expected["logits"].relu()
    command = ("import", "stgcn", backbone, "--dataset", "hdm05", "--out", tmp_path / "m.safetensors", "--force")

    cli(*command, "--beat-head", files[0], "--beat-head", files[1])
    expected_logits = sum(z + head(z).relu() for head in heads)
    torch.testing.assert_close(feint.load_model(tmp_path / "m.safetensors")(x), expected_logits, atol=1e-4, rtol=0)

    mean = {f"model.{key}": value for key, value in heads[1].state_dict().items()}
    swag = {"mean_state_dict": mean, "sqmean_state_dict": {k: v**2 + 0.04 for k, v in mean.items()}, "epoch": 4}
    cli(*command, "--tasar-head", files[0], "--tasar-head", save_checkpoint(swag, tmp_path / "swag.pt"))
    model = feint.load_model(tmp_path / "m.safetensors")
    posterior = Posterior.from_imported_heads(model)
    torch.testing.assert_close(posterior.deviation, torch.full_like(posterior.deviation, 0.2))
    torch.testing.assert_close(
        posterior.head_config.apply_heads(posterior.sampled, z[:, None])[0, 0], z + heads[0](z).relu()
    )
    tasar = feint.attacks.TASAR(steps=1, heads=1).fit(model, None)
    assert not torch.equal(tasar(model, x, expected["labels"], feint.Linf(0.01)), x)
