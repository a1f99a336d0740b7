"""NTU RGB+D files."""

import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import format_ntu_file, make_standing_clip, write_ntu
from support.motion_files import concatenate_inputs, write_file

import feint
from feint.skeleton.readers import ntu


@pytest.mark.parametrize(
    ("protocol", "train", "test"), [(None, 4, 4), ("xsub60", 2, 2), ("xview60", 2, 2), ("xset120", 4, 4)]
)
def test_ntu_reader_applies_protocol_to_files_and_archives(protocol, train, test, tmp_path):
    directory, options = write_ntu(tmp_path / "nturgb+d_skeletons", actions=(1, 61)), {"protocol": protocol}
    data = feint.load_dataset(directory, **options)
    zipped = feint.load_dataset(shutil.make_archive(tmp_path / "ntu", "zip", tmp_path, directory.name), **options)
    assert (len(data.train), len(data.test), data.classes) == (train, test, 60 if str(protocol).endswith("60") else 120)
    assert torch.equal(concatenate_inputs(data), concatenate_inputs(zipped))


def test_recording_split_depends_on_subject_camera_and_setup(tmp_path):
    recording = ntu.Recording(tmp_path / "S002C001P002R001A001.skeleton")
    assert [recording.is_test(protocol) for protocol in ntu.PROTOCOLS] == [False, True, False, False]
    assert len(ntu.TRAINING_SUBJECTS) == 53


def test_ntu_reader_counts_repaired_and_skipped_clips(tmp_path):
    body, wide_body = make_standing_clip(20), make_standing_clip(20, seed=1) * (6, 0.3, 1)
    incomplete_body = body.copy()
    incomplete_body[3, 7] = np.nan
    first, second = 72057594037930001, 72057594037930002  # equal as floats
    clips = [
        [{first: joints} for joints in body],
        [{}, *({first: joints} for joints in body), {}],
        [{second: other, first: joints} for joints, other in zip(body, wide_body, strict=True)],
        [{first: joints} for joints in incomplete_body],
        [{first: joints, second: joints + 1} for joints in body],
        [{first: body[0]}],
        [{}, {}],
        [{first: 0 * body[0]}],
        [{first: body[0]}],
    ]
    for action, frames in enumerate(clips, start=1):
        write_file(tmp_path / f"S001C001P003R001A{action:03}.skeleton", format_ntu_file(frames))
    data = feint.load_dataset(
        tmp_path, ignore=write_file(tmp_path / "missing.txt", "Some prose.\n\nS001C001P003R001A009\n")
    )
    assert data.skipped == {"no body": 2, "on the ignore list": 1}
    assert data.repaired == {"a second body in a one-person action, which is kept": 1} | dict.fromkeys(
        ["empty frames", "spurious or extra bodies", "joints that are not finite", "a single frame"], 1
    )
    x = data.test.x
    assert torch.equal(x[0], x[1])
    assert torch.equal(x[0], x[2])
    assert x.isfinite().all()
    assert x[..., 1].flatten(1).any(1).tolist() == [False] * 4 + [True, False]


@given(st.floats(0, 0.995))
def test_parse_bodies_reports_file_and_line_of_truncation(fraction):
    text = format_ntu_file([{1: joints} for joints in make_standing_clip(2)])
    with pytest.raises(feint.FeintError, match=r"cut\.skeleton, line \d+"):
        ntu.parse_bodies(text[: int(fraction * len(text))].split("\n"), "cut.skeleton")


def test_ntu_reader_keeps_file_order_and_empty_frames_without_preparation(tmp_path):
    body = make_standing_clip(3)
    frames = [{7: body[0], 8: body[0] + 1, 9: body[0] + 2}, {}, {8: body[2] + 1}]
    path = write_file(tmp_path / "S001C001P003R001A050.skeleton", format_ntu_file(frames))
    data, expected = feint.load_dataset(path, preparation="none", frames=5), np.zeros((5, 2, 25, 3))
    expected[0, 0], expected[0, 1], expected[2, 0] = body[0], body[0] + 1, body[2] + 1
    np.testing.assert_allclose(data.test.x[0], expected.transpose(3, 0, 2, 1), atol=1e-4)
    assert data.repaired == {"spurious or extra bodies": 1}
