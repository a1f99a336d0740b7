import shutil

import pytest
from support import read_results
from support.commands import run_evaluate

import feint
from feint.cli import main

STUDY = """
data = "{data_path}"
surrogates = ["first"]
budgets = [0.03, 0.2]
targeted = true
checks = false

[models]
first.load = "{network_path}"
second = {{ network = "stgcn", width = 0.125, epochs = 1 }}

[[attacks]]
method = "mifgsm"
steps = 1

[[universal]]
method = "sga"
passes = 64
"""


@pytest.fixture(scope="module")
def study_directory(data_path, network_path, tmp_path_factory):
    """A finished study that has been moved, and whose cache has been deleted."""
    root = tmp_path_factory.mktemp("study")
    (root / "study.toml").write_text(STUDY.format(data_path=data_path.as_posix(), network_path=network_path.as_posix()))
    with pytest.MonkeyPatch.context() as monkeypatch, pytest.raises(SystemExit, match="0"):
        monkeypatch.setenv("FEINT_CACHE", str(root / "cache"))
        main(["run", str(root / "study.toml"), "--out", str(root / "out")])
    shutil.rmtree(root / "cache")
    return (root / "out").rename(root / "moved")


@pytest.mark.parametrize(("attack", "suffix"), [("mifgsm", ".safetensors"), ("noise", ".npz"), ("sga", ".npz")])
def test_exported_result_has_the_rates_of_the_study(
    cli, study_directory, network_path, data_path, tmp_path, attack, suffix
):
    model_path, path = tmp_path / "second.safetensors", tmp_path / f"result{suffix}"
    cli("export", study_directory, "--model", "second", "--out", model_path)
    cli("export", study_directory, "--attack", attack, "--eps", "1/5", "--out", path)
    actual = run_evaluate(cli, path, network_path, model_path, options=["--data", data_path, "--no-checks"])["results"]
    expected = [row for row in read_results(study_directory) if (row["attack"], row["eps"]) == (attack, "0.2")]
    columns = ("successes", "n", "changed", "targeted", "relation")
    assert [[str(row[key]) for key in columns] for row in actual] == [[row[key] for key in columns] for row in expected]


def test_exported_samples_keep_their_names(study_directory, data, tmp_path):
    feint.export(study_directory, tmp_path / "adv.npz", attack="mifgsm", surrogate="first", eps=0.03)
    assert feint.load_dataset(tmp_path / "adv.npz").test.names == data.test.sample(None).names


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"attack": "mifgsm"}, r"matches 2 .* --attack 'mifgsm' --surrogate 'first' --eps 0.03; .* --eps 0.2\.$"),
        ({"attack": "dim"}, r"matches 0 .*--attack 'sga' .*--model 'second'"),
        ({"model": "first"}, "Unknown trained model 'first'. Choose from: second"),
        ({"model": "second", "eps": 0.2}, "leave out"),
    ],
)
def test_invalid_selection_lists_the_choices(study_directory, tmp_path, selection, message):
    with pytest.raises(feint.FeintError, match=message):
        feint.export(study_directory, tmp_path / "out.safetensors", **selection)


def test_directory_without_catalog_names_the_remedy(tmp_path):
    with pytest.raises(feint.FeintError, match="feint run"):
        feint.export(tmp_path, tmp_path / "out.npz")
