"""Text variants and size limits, across formats."""

import zipfile

import numpy as np
import pytest
from support import format_ntu_file, make_standing_clip
from support.motion_files import AMC, ASF, BVH, NTU_FILE_NAME, TEXT_VARIANTS, write_file

import feint
from feint.skeleton.readers import acclaim, ntu
from feint.skeleton.readers.bvh import read_bvh


@pytest.mark.parametrize("transform", [str, *TEXT_VARIANTS.values()], ids=["plain", *TEXT_VARIANTS])
def test_text_parsers_ignore_whitespace_case_and_line_endings(transform, tmp_path):
    skeleton = acclaim.read_asf(write_file(tmp_path / "a.asf", transform(ASF)))
    positions = acclaim.read_amc(write_file(tmp_path / "a.amc", transform(AMC)), skeleton)
    np.testing.assert_allclose(positions[:, 1] * 0.45 / 0.0254, [(1, 2, 1), (-1, 2, 3)], atol=1e-9)
    np.testing.assert_allclose(
        read_bvh(write_file(tmp_path / "a.bvh", transform(BVH)))[0][:, 1], [(3, 2, 3), (1, 4, 3)], atol=1e-9
    )
    body = make_standing_clip(3)
    path = write_file(tmp_path / NTU_FILE_NAME, transform(format_ntu_file([{1: joints} for joints in body])))
    np.testing.assert_allclose(ntu.parse_bodies(ntu.Recording(path).read_lines(), path).joints, body)


def test_load_dataset_rejects_inputs_above_limits(tmp_path):
    with pytest.raises(feint.FeintError, match="1,000,000,000 frames"):
        feint.load_dataset(write_file(tmp_path / NTU_FILE_NAME, "1000000000\n0\n"))
    with pytest.raises(feint.FeintError, match="1,000,000,000 frames"):
        feint.load_dataset(write_file(tmp_path / "a.bvh", BVH.replace("Frames: 2", "Frames: 1000000000")))
    with (
        zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open(NTU_FILE_NAME, "w") as member,
    ):
        for _ in range(260):
            member.write(bytes(2**20))
    with pytest.raises(feint.FeintError, match="when unpacked"):
        feint.load_dataset(tmp_path / "bomb.zip")
