"""UTD-MHAD and NW-UCLA files."""

import json

import scipy.io
from support import make_standing_clip
from support.motion_files import write_file

import feint


def test_kinect_readers_take_label_from_record_or_file_name(tmp_path):
    body = make_standing_clip(5)[:, :20]
    write_file(tmp_path / "ucla/a12_s01_e00_v03.json", json.dumps({"skeletons": body.tolist(), "label": 10}))
    scipy.io.savemat(tmp_path / "a12_s2_t1_skeleton.mat", {"d_skel": body.transpose(1, 2, 0)})
    assert feint.load_dataset(tmp_path / "ucla").test.labels.tolist() == [9]
    assert feint.load_dataset(tmp_path / "a12_s2_t1_skeleton.mat").test.labels.tolist() == [11]
