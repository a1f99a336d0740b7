"""ASF and AMC files, and HDM05 classes."""

import numpy as np
import pytest
from support import get_shared_path
from support.motion_files import AMC, ASF, write_file

import feint
from feint.skeleton.readers import acclaim
from feint.skeleton.readers.hdm05 import HDM05_STEMS, get_hdm05_class


def test_read_amc_matches_reference_positions():
    root = get_shared_path("data/hdm05-11")
    golden, files = dict(np.load(root / "positions.npz")), {file.stem: file for file in root.rglob("*.amc")}
    clips = np.split(golden["xyz"], np.cumsum(golden["lengths"])[:-1])
    for name, actor, expected in list(zip(golden["names"], golden["actors"], clips, strict=True))[::3]:
        skeleton = acclaim.read_asf(root / "asf" / f"HDM_{actor}.asf")
        np.testing.assert_allclose(
            acclaim.read_amc(files[name.removesuffix(".amc")], skeleton)[::4], expected, atol=1e-5
        )


def test_read_amc_reports_file_and_line_of_truncation(tmp_path):
    skeleton = acclaim.read_asf(write_file(tmp_path / "a.asf", ASF))
    for text in (AMC[:-7], AMC[:-12]):
        with pytest.raises(feint.FeintError, match=r"a\.amc, line \d"):
            acclaim.read_amc(write_file(tmp_path / "a.amc", text), skeleton)


def test_get_hdm05_class_uses_longest_stem():
    classes = [get_hdm05_class(name) for name in ("walkLeftCircle4StepsLstart", "walk2StepsLstart")]
    assert [HDM05_STEMS.index(name) for name in classes] == [62, 59]
    assert len(HDM05_STEMS) == 65
