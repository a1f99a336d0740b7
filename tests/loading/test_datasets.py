"""Format detection, options and plug-in readers."""

import subprocess
import sys

import pytest
from support import get_shared_path
from support.motion_files import BVH, NTU_FILE_NAME, write_file
from support.reader_samples import SAMPLE_FACTORIES, make_png

import feint
from feint import registry
from feint.registry import builtin


@pytest.mark.parametrize(
    ("directory", "format_name", "train", "test", "classes", "joints"),
    [
        ("utd-mhad", "utd-mhad", 431, 430, 27, 20),
        ("nw-ucla", "nw-ucla", 1020, 464, 10, 20),
        ("hdm05-11", "asf-amc", 188, 99, 11, 31),
    ],
)
def test_load_dataset_returns_standard_splits_of_public_data(directory, format_name, train, test, classes, joints):
    data = feint.load_dataset(get_shared_path(f"data/{directory}"))
    assert (data.format, len(data.train) + len(data.validation), len(data.test)) == (format_name, train, test)
    assert (data.classes, data.domain.shape) == (classes, (3, 60, joints, 1))
    assert set(data.validation.labels) == set(range(classes))
    assert not set(data.validation.rows) & set(data.train.rows)


def test_load_dataset_rejects_options_of_other_formats(data_path):
    with pytest.raises(feint.FeintError, match="'frames'"):
        feint.load_dataset(data_path, frames=30)


@pytest.mark.parametrize("format_name", builtin.READERS)
def test_builtin_reader_loads_its_sample(format_name, tmp_path):
    sample = SAMPLE_FACTORIES[format_name]()
    sample.write_files(tmp_path)
    sample.assert_loaded(tmp_path, format_name)


@pytest.mark.parametrize(
    ("image_count", "has_table", "expected"),
    [(1, False, "bvh"), (2, False, "image-folder"), (2, True, "bvh"), (3, True, "image-csv")],
)
def test_load_dataset_prefers_images_only_if_they_are_the_majority(image_count, has_table, expected, tmp_path):
    write_file(tmp_path / "a.bvh", BVH)
    for index in range(image_count):
        (tmp_path / f"{index}.png").write_bytes(make_png(index))
    if has_table:
        write_file(tmp_path / "labels.csv", "file\n0.png\n")
    assert feint.load_dataset(tmp_path).format == expected


def test_load_dataset_rejects_invalid_files_without_importing_torch(tmp_path):
    names = (NTU_FILE_NAME, "a.bvh", "a.npz", "a.pkl", "a.png", "labels.csv", "unknown.xyz")
    script = """
import sys, feint
for path in sys.argv[1:]:
    try:
        feint.load_dataset(path)
    except feint.FeintError:
        print("torch" in sys.modules)
"""
    command = [sys.executable, "-c", script, *(write_file(tmp_path / name, "invalid") for name in names)]
    assert subprocess.check_output(command, text=True).split() == ["False"] * len(names)


PLUGIN_SOURCE = """
import numpy as np
import feint
from feint.core.reader import Reader
from feint.skeleton.readers.base import Clip, RawDataset
from feint.skeleton.readers.factory import make_skeleton_reader

calls = []

def read_clips(path, files, options):
    calls.append(path)
    motion = np.array([[[[1, 1, 1], [3, 1, 1]]]])
    clips = (Clip(file.name, np.int64(1), np.True_, motion) for file in files)
    return RawDataset(feint.Layout(parents=(-1, 0)), np.array(["run", "walk"]), clips)

def read_images(request):
    import torch
    domain = feint.ImageDomain(**request.options)
    split = feint.Split.of(torch.zeros(len(request.files), *domain.shape))
    return feint.Dataset(request.format, domain, [], split[:0], split[:0], split)

SKELETON = make_skeleton_reader(r".*\\.bvh", read_clips)
IMAGE = Reader(r".*\\.raw", read_images, ("size",))
NO_RESULT = make_skeleton_reader(r".*\\.bvh", lambda *arguments: None)
"""


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Return a function that installs one object of `PLUGIN_SOURCE` as the format "custom"."""
    site_directory = tmp_path / "site"
    site_directory.mkdir()
    monkeypatch.syspath_prepend(site_directory)

    def install_reader(name, source=PLUGIN_SOURCE):
        metadata_directory = site_directory / "custom_reader.dist-info"
        write_file(metadata_directory / "METADATA", "Name: custom-reader\nVersion: 1.0\n")
        write_file(metadata_directory / "entry_points.txt", f"[feint.readers]\ncustom = custom_reader:{name}\n")
        write_file(site_directory / "custom_reader.py", source)
        monkeypatch.setattr(registry, "READERS", registry.Registry("data format", "feint.readers", builtin.READERS))

    yield install_reader
    sys.modules.pop("custom_reader", None)


def test_skeleton_plugin_precedes_builtin_readers_and_gets_preparation(install_plugin, tmp_path):
    install_plugin("SKELETON")
    directory = write_file(tmp_path / "data/a.bvh", BVH).parent
    for index in range(2):
        (directory / f"{index}.png").write_bytes(make_png(index))
    data = feint.load_dataset(directory, frames=3)
    assert (data.format, data.class_names, data.test.labels.tolist()) == ("custom", ["run", "walk"], [1])
    assert data.test.x[0, 0, :, :, 0].tolist() == [[0, 2]] * 3


def test_skeleton_plugin_cache_depends_on_its_source_and_its_imports(install_plugin, tmp_path):
    path, call_counts = write_file(tmp_path / "a.bvh", BVH), []
    for suffix, imported_source in (("", ""), ("", ""), ("# edited", ""), ("# edited", "# edited")):
        write_file(tmp_path / "site/custom_parser.py", imported_source)
        install_plugin("SKELETON", f"{PLUGIN_SOURCE}def parse(): import custom_parser\n{suffix}")
        feint.load_dataset(path)
        call_counts.append(len(sys.modules["custom_reader"].calls))
    assert call_counts == [1, 1, 2, 3]


def test_generic_plugin_returns_dataset_and_receives_domain_options(install_plugin, tmp_path):
    install_plugin("IMAGE")
    data = feint.load_dataset(write_file(tmp_path / "a.raw", "pixels"), like=feint.ImageDomain(size=8))
    assert (data.format, data.test.x.shape) == ("custom", (1, 3, 8, 8))


@pytest.mark.parametrize(("name", "message"), [("read_clips", "Reader, got function"), ("NO_RESULT", "got NoneType")])
def test_load_dataset_reports_invalid_plugin(name, message, install_plugin, tmp_path):
    install_plugin(name)
    with pytest.raises(feint.FeintError, match=f"'custom'.*{message}"):
        feint.load_dataset(write_file(tmp_path / "a.bvh", BVH))
