import pytest


@pytest.fixture
def run_command(cli, data_path, network_path, tmp_path):
    """Run a command with `model` as its surrogate, or for `evaluate` as its victim; return all that it printed."""

    def run(command, model, *options, expect=0):
        inputs = ["--data", data_path, "--eps", 0.01, "--out", tmp_path / "out.safetensors", "--force"]
        (tmp_path / "study.toml").write_text(f"""
            data = '{data_path}'
            models = {{ surrogate.load = '{model}', victim.load = '{network_path}' }}
            surrogates = "surrogate"
            victims = "victim"
            budgets = 0.01
            attacks = [{{ method = "ifgsm", steps = 1 }}]
        """)
        if command == "evaluate":
            cli("attack", "noise", "--model", network_path, *inputs)
        arguments = {
            "attack": ["ifgsm", "--model", model, "--steps", 1, *inputs],
            "universal": ["jigsaw-uap", "--model", model, "--passes", 32, *inputs],
            "evaluate": [tmp_path / "out.safetensors", "--model", model],
            "run": [tmp_path / "study.toml", "--out", tmp_path / "study"],
        }
        result = cli(command, *arguments[command], *options, expect=expect)
        return result.out + result.err

    return run


@pytest.mark.parametrize("command", ["attack", "universal", "evaluate", "run"])
def test_every_command_checks_accuracy_and_warns_of_probabilities(command, run_command):
    output = run_command(command, "support:build_bare_skeleton_module", expect=0 if command == "evaluate" else 2)
    assert "of 40 clean samples right" in output
    assert "returns probabilities" in run_command(command, "support.faulty_models:build_softmax", "--no-checks")


def test_data_free_fit_reports_that_accuracy_is_unchecked(cli, network_path, tmp_path):
    result = cli("universal", "fff", "--model", network_path, "--eps", 0.1, "--passes", 2, "--out", tmp_path / "u")
    assert "was not checked" in result.err
