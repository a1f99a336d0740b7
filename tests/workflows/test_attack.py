import torch
from support import write_images
from support.commands import run_evaluate

from feint.image.codec import decode_image
from feint.storage.artifact import load_artifact
from feint.workflows import attack as attack_workflow


def test_interrupted_attack_resumes_to_the_same_file(cli, network_path, data_path, tmp_path, monkeypatch):
    monkeypatch.setenv("FEINT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FEINT_DEVICE", "cpu")
    command = ["attack", "dim", "--model", network_path, "--data", data_path, "--eps", 0.05, "--steps", 2, "--out"]
    cli(*command, tmp_path / "uninterrupted")
    attack_samples, shard_sizes = attack_workflow.attack_samples, []

    def interrupt_second_shard(*arguments):
        shard_sizes.append(len(arguments[3]))
        if len(shard_sizes) == 2:
            raise KeyboardInterrupt
        return attack_samples(*arguments)

    monkeypatch.setattr(attack_workflow, "attack_samples", interrupt_second_shard)
    cli(*command, tmp_path / "resumed", expect=130)
    cli(*command, tmp_path / "resumed")
    assert shard_sizes == [32, 8, 8]
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "uninterrupted").read_bytes()
    assert not list((tmp_path / "cache" / "attacks").rglob("*.safetensors"))


def test_reported_rate_is_that_of_the_exported_files(cli, convnet, images, tmp_path):
    table, out = write_images(tmp_path / "images", *images), tmp_path / "a.safetensors"
    options = ["--data", table, "--norm", "l2", "--eps", 1.5, "--steps", 8, "--out", out, "--export", tmp_path / "png"]
    cli("attack", "ifgsm", "--model", "support:build_image_model", *options)

    def predict(path):
        return int(convnet(torch.tensor(decode_image(path, 16)).permute(2, 0, 1)[None] / 255).argmax())

    changed_count = sum(predict(file) != predict(table.parent / file.stem) for file in (tmp_path / "png").iterdir())
    assert run_evaluate(cli, out, "support:build_image_model")["results"][0]["changed"] == changed_count > 0
    levels = 255 * load_artifact(out, "attack").tensors["adversarial"]
    torch.testing.assert_close(levels, levels.round(), atol=1e-3, rtol=0)
