"""Benign mutations load with the expected values. Corrupt input loads with finite values or raises `FeintError`."""

import contextlib
import subprocess
import sys

import numpy as np
import pytest
import scipy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import write_images
from support.motion_files import BVH, NTU_FILE_NAME, TEXT_VARIANTS, concatenate_inputs, write_file
from support.reader_samples import SAMPLE_FACTORIES
from support.studies import STUDY

import feint
from feint.registry import builtin
from feint.study.grid import expand_rows
from feint.study.spec import read_study

pytestmark = pytest.mark.slow
fuzz = settings(max_examples=300, deadline=5000, suppress_health_check=[HealthCheck.function_scoped_fixture])

TOKENS = [
    b"",
    b"\n",
    b" ",
    b"0",
    b"-1",
    b"nan",
    b"inf",
    b"1e999",
    b"999999999999",
    b"{",
    b"}",
    b'"',
    b"[",
    b",",
    b"\0",
    b"\xff",
    b"\xc2\xb2",
]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(TOKENS) | st.binary(max_size=3)),
    min_size=1,
    max_size=3,
)
SAMPLE_FILES = [
    (name, file_name) for name, make_sample in SAMPLE_FACTORIES.items() for file_name in make_sample().files
]
TEXT_SUFFIXES = (".skeleton", ".asf", ".amc", ".bvh", ".json", ".csv", ".txt")


def apply_edits(contents, edits):
    for fraction, length, token in edits:
        start = int(fraction * len(contents))
        contents = contents[:start] + token + contents[start + length :]
    return contents


def test_every_builtin_reader_has_a_sample():
    assert set(SAMPLE_FACTORIES) == set(builtin.READERS)


@pytest.mark.parametrize("format_name", builtin.READERS)
def test_unmutated_sample_loads(format_name, tmp_path):
    sample = SAMPLE_FACTORIES[format_name]()
    sample.write_files(tmp_path)
    sample.assert_loaded(tmp_path, format_name)


@pytest.mark.parametrize("format_name", builtin.READERS)
@settings(fuzz, max_examples=40)
@given(
    value=st.integers(1, 255),
    variant=st.sampled_from(list(TEXT_VARIANTS)),
    extra_name=st.sampled_from([".DS_Store", "Thumbs.db", "__MACOSX/a.bvh", "._a.npz", "README.md"]),
)
def test_benign_mutation_loads(format_name, tmp_path_factory, value, variant, extra_name):
    directory, sample = tmp_path_factory.mktemp("sample"), SAMPLE_FACTORIES[format_name](value)
    sample.write_files(directory)
    write_file(directory / extra_name, "unrelated")
    for file_name, contents in sample.files.items():
        is_case_sensitive = file_name.endswith(".csv") and variant == "upper case"  # a table contains file names
        if file_name.endswith(TEXT_SUFFIXES) and not is_case_sensitive:
            write_file(directory / file_name, TEXT_VARIANTS[variant](contents.decode()))
    sample.assert_loaded(directory, format_name)


@pytest.mark.parametrize(("format_name", "file_name"), SAMPLE_FILES)
@fuzz
@given(EDITS)
def test_corrupt_sample_loads_or_raises(format_name, file_name, tmp_path, edits):
    sample = SAMPLE_FACTORIES[format_name]()
    sample.write_files(tmp_path)
    (tmp_path / file_name).write_bytes(apply_edits(sample.files[file_name], edits))
    try:
        data = feint.load_dataset(tmp_path)
        x = concatenate_inputs(data)  # images are decoded here
    except feint.FeintError as error:
        assert str(error)
    else:
        assert len(data) == 1
        assert x.isfinite().all()


@fuzz
@given(EDITS)
def test_corrupt_label_table_loads_or_raises(tmp_path, images, edits):
    table_path = write_images(tmp_path, images[0][:4], images[1][:4])
    table_path.write_bytes(apply_edits(table_path.read_bytes(), edits))
    with contextlib.suppress(feint.FeintError):
        assert 1 <= len(feint.load_dataset(table_path)) <= 4


@pytest.mark.parametrize("text", [b"0.png 1\n1.png 0\n", b"ImageId,TrueLabel\n0,2\n1,1\n"])
@fuzz
@given(EDITS)
def test_corrupt_published_table_loads_or_raises(text, tmp_path, images, edits):
    write_images(tmp_path, images[0][:2], images[1][:2]).unlink()
    (tmp_path / "val.txt").write_bytes(apply_edits(text, edits))
    with contextlib.suppress(feint.FeintError):
        assert 1 <= len(feint.load_dataset(tmp_path / "val.txt")) <= 2


@fuzz
@given(EDITS)
def test_corrupt_matlab_perturbation_loads_or_raises(tmp_path, edits):
    scipy.io.savemat(path := tmp_path / "a.mat", {"r": np.full((4, 4, 3), 10.0)})
    path.write_bytes(apply_edits(path.read_bytes(), edits))
    with contextlib.suppress(feint.FeintError):
        assert feint.load_perturbation(path).delta.isfinite().all()


@fuzz
@given(EDITS)
def test_corrupt_study_loads_or_raises(tmp_path, edits):
    (tmp_path / "study.toml").write_bytes(apply_edits(STUDY.encode(), edits))
    with contextlib.suppress(feint.FeintError):
        assert expand_rows(read_study(tmp_path / "study.toml", {}))


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
@pytest.mark.parametrize("line_suffix", ["", " \t", " # comment", "\n"])
def test_study_ignores_comments_and_whitespace(line_ending, line_suffix, tmp_path):
    expected = read_study(write_file(tmp_path / "study.toml", STUDY), {})
    assert (list(expected.budgets), list(expected.models)) == ([0.03], ["first", "second"])
    text = STUDY.replace("\n", line_suffix + "\n").replace("\n", line_ending)
    actual = read_study(write_file(tmp_path / "study.toml", text), {})
    assert actual == expected
    assert len(expand_rows(actual)) == len(expand_rows(expected)) > 0


@pytest.mark.parametrize("name", ["a01_s01_e00_v01.json", "study.toml"])
def test_parsers_reject_deep_nesting(name, tmp_path):
    (tmp_path / name).write_text(("a = " if name.endswith("toml") else "") + "[" * 200_000)
    with pytest.raises(feint.FeintError, match="cannot be read"):
        read_study(tmp_path / name, {}) if name.endswith("toml") else feint.load_dataset(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_readers_reject_a_billion_frames_under_memory_limit(tmp_path):
    (tmp_path / NTU_FILE_NAME).write_text("1000000000\n0\n")
    (tmp_path / "a.bvh").write_text(BVH.replace("Frames: 2", "Frames: 1000000000"))
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32)); from feint.cli import main; main()"
    )
    for name in (NTU_FILE_NAME, "a.bvh"):
        process = subprocess.run(
            [sys.executable, "-c", script, "data", "info", tmp_path / name], capture_output=True, text=True, timeout=120
        )
        assert (process.returncode, "the limit is 100,000" in process.stderr) == (2, True)
