import pytest
from support import ROOT
from support.studies import STUDY, list_pending_tasks

from feint.study.grid import expand_rows
from feint.study.spec import read_study


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("budgets", "budget"), "Did you mean 'budgets'"),
        (("steps", "step"), "Did you mean 'steps'"),
        (("steps = 3", 'surogates = ["first"]'), "Did you mean 'surrogates'"),
        (("width", "widht"), "Did you mean 'width'"),
        (('["first"]', '["frist"]'), "Did you mean 'first'"),
        (("mifgsm", "mi-fgsm"), "Did you mean 'mifgsm'"),
        (("steps = 3", "[shared]\nsigma = 1"), "shared option 'sigma'"),
        (("[0.03]", "[0.03"), "study.toml cannot be read"),
        (("steps = 3", '[[attacks]]\nmethod = "mifgsm"'), "both called 'mifgsm'"),
        (("steps = 3", f"sweep.steps = {[*range(999)]}\nsweep.seed = {[*range(999)]}"), "the limit is 100,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_study_file_gives_an_error_that_names_the_cause(change, message, run_study):
    assert message in run_study(STUDY.replace(*change), expect=2).err


def test_byte_order_mark_and_crlf_give_the_same_study(run_study):
    assert list_pending_tasks(run_study("\ufeff" + STUDY.replace("\n", "\r\n"), "--dry-run")) == list_pending_tasks(
        run_study(STUDY, "--dry-run")
    )


@pytest.mark.parametrize("path", sorted((ROOT / "studies").rglob("*.toml")), ids=lambda path: path.stem)
def test_bundled_studies_are_valid(path):
    spec = read_study(path, {})
    assert expand_rows(spec) or spec.landscapes
