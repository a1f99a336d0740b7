"""A one-sample data set in every built-in format, with the input and the label that loading it must return.

Each factory takes an integer `value` from 1 to 255, which it writes into a coordinate or a pixel.
"""

import io
import json
import pickle
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import scipy.io
import torch
from PIL import Image

import feint
from support import format_ntu_file, keypoint_files, make_standing_clip
from support.motion_files import AMC, ASF, BVH, NTU_FILE_NAME, concatenate_inputs


@dataclass(frozen=True)
class Sample:
    files: dict[str, bytes]
    expected_input: np.ndarray
    expected_label: int
    options: dict = field(default_factory=dict)

    def write_files(self, directory):
        for name, contents in self.files.items():
            (directory / name).write_bytes(contents)

    def assert_loaded(self, directory, format_name):
        data = feint.load_dataset(directory, **self.options)
        labels = [*data.train.labels, *data.validation.labels, *data.test.labels]
        assert (data.format, labels) == (format_name, [self.expected_label])
        np.testing.assert_allclose(concatenate_inputs(data)[0], self.expected_input, atol=1e-4)


def serialize_to_bytes(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def make_npz(**arrays):
    return serialize_to_bytes(lambda file: np.savez(file, **arrays))


def make_png(value):
    return serialize_to_bytes(lambda file: Image.new("RGB", (4, 4), (value,) * 3).save(file, "PNG"))


def make_motion(value, joint_count=25):
    """Return (2, joints, 3) positions."""
    motion = make_standing_clip(2)[:, :joint_count]
    motion[1, 5, 0] = value / 100
    return motion


def to_clip(motion, person_count=2):
    """Convert (frames, joints, 3) to (3, frames, joints, persons), with the other persons absent."""
    return np.pad(motion.transpose(2, 0, 1)[..., None], [(0, 0)] * 3 + [(0, person_count - 1)])


def make_centered_sample(files, motion, origin_joint, label, person_count=1):
    """Make the sample of a format whose clips are centered on the first frame's origin joint."""
    return Sample(files, to_clip(motion - motion[0, origin_joint], person_count), label, {"frames": len(motion)})


def make_utd_mhad_sample(value=7):
    motion = make_motion(value, 20)
    contents = serialize_to_bytes(lambda file: scipy.io.savemat(file, {"d_skel": motion.transpose(1, 2, 0)}))
    return make_centered_sample({"a3_s1_t1_skeleton.mat": contents}, motion, 2, 2)


def make_nw_ucla_sample(value=7):
    motion = make_motion(value, 20)
    contents = json.dumps({"label": 3, "skeletons": motion.tolist()}).encode()
    return make_centered_sample({"a03_s01_e00_v01.json": contents}, motion, 1, 2)


def make_acclaim_sample(value=7):
    files = {"a.asf": ASF.replace("length 2", f"length {value}").encode(), "a_1.amc": AMC.encode()}
    motion = np.array([[(1, 2, 3), (1, 2, 3 - value)], [(1, 2, 3), (1 - value, 2, 3)]]) * 0.0254 / 0.45
    return make_centered_sample(files, motion, 0, 0)


def make_bvh_sample(value=7):
    motion = np.array([[(1, 2, 3), (1 + value, 2, 3)], [(1, 2, 3), (1, 2 + value, 3)]])
    return make_centered_sample({"a.bvh": BVH.replace("OFFSET 2", f"OFFSET {value}").encode()}, motion, 0, 0)


def make_ntu_sample(value=7):
    motion = make_motion(value)
    contents = format_ntu_file([{1: joints} for joints in motion]).encode()
    return make_centered_sample({NTU_FILE_NAME: contents}, motion, 1, 0, 2)


def make_agcn_sample(value=7):
    clip = to_clip(make_motion(value))
    files = {
        "val_data_joint.npy": serialize_to_bytes(lambda file: np.save(file, clip[None])),
        "val_label.pkl": pickle.dumps((["a"], [2])),
    }
    return Sample(files, clip, 2, {"frames": 2})


def make_robustbenchhar_sample(value=7):
    clip = to_clip(make_motion(value))
    return Sample({"classTest.npz": make_npz(clips=clip[None], classes=[2])}, clip, 2)


def make_ctrgcn_sample(value=7):
    motion = make_motion(value)
    x, y = np.pad(motion.reshape(1, 2, 75), ((0, 0), (0, 0), (0, 75))), np.eye(60)[2:3]
    files = {"NTU60_CS.npz": make_npz(x_train=x[:0], y_train=y[:0], x_test=x, y_test=y)}
    return make_centered_sample(files, motion, 1, 2, 2)


def make_npz_sample(value=7):
    x, y = to_clip(make_motion(value), 1)[None], np.array([2])
    return Sample({"a.npz": make_npz(x_train=x[:0], y_train=y[:0], x_test=x, y_test=y, parents=range(-1, 24))}, x[0], 2)


def make_saved_attack_sample(value=7):
    clip = to_clip(make_motion(value))
    contents = serialize_to_bytes(lambda file: torch.save((torch.tensor(clip[None]), torch.tensor([2])), file))
    return Sample({"transfer_adv_data.pt": contents}, clip, 2)


def make_pyskl_sample(value=7):
    motion = make_motion(value).astype(np.float16)
    contents = pickle.dumps([{"frame_dir": "a", "label": 2, "keypoint": motion[None]}], 4)
    return make_centered_sample({"a.pkl": contents}, motion.astype(float), 1, 2, 2)


def make_image_array_sample(value=7):
    x = np.full((1, 3, 4, 4), value / 255)
    return Sample(
        {
            "x_test.npy": serialize_to_bytes(lambda file: np.save(file, x)),
            "y_test.npy": serialize_to_bytes(lambda file: np.save(file, [2])),
        },
        x[0],
        2,
    )


def make_keypoint_sample(format_files, joint_count, channel_count=3, scale=1, label=0, value=7):
    """Make the sample of a pose estimator's format, from one of the `keypoint_files.format_*` functions."""
    motion = keypoint_files.make_keypoints(2, 1, joint_count, channel_count, scale)
    motion[1, 0, 5, 0] = value / 256 * scale
    files = {
        name: contents if isinstance(contents, bytes) else contents.encode()
        for name, contents in format_files(motion).items()
    }
    return Sample(files, motion.transpose(3, 0, 2, 1), label, {"preparation": "none"})


def make_keypoint_factory(*arguments, **options):
    return lambda value=7: make_keypoint_sample(*arguments, **options, value=value)


def make_image_folder_sample(value=7):
    return Sample({"a.png": make_png(value)}, np.full((3, 4, 4), value / 255), -1)


def make_image_csv_sample(value=7):
    files = {"a.png": make_png(value), "labels.csv": b"file,label,split\na.png,2,test\n"}
    return Sample(files, np.full((3, 4, 4), value / 255), 2)


SAMPLE_FACTORIES = {
    "utd-mhad": make_utd_mhad_sample,
    "nw-ucla": make_nw_ucla_sample,
    "asf-amc": make_acclaim_sample,
    "bvh": make_bvh_sample,
    "ntu": make_ntu_sample,
    "agcn-npy": make_agcn_sample,
    "robustbenchhar": make_robustbenchhar_sample,
    "ctrgcn-npz": make_ctrgcn_sample,
    "image-array": make_image_array_sample,
    "npz": make_npz_sample,
    "transfer-adv-data": make_saved_attack_sample,
    "pyskl": make_pyskl_sample,
    "openpose": make_keypoint_factory(keypoint_files.format_openpose, 25, scale=512),
    "kinetics-skeleton": make_keypoint_factory(partial(keypoint_files.format_kinetics, first_index=0), 18, label=2),
    "mmskeleton": make_keypoint_factory(keypoint_files.format_mmskeleton, 17, scale=256, label=2),
    "mmpose": make_keypoint_factory(keypoint_files.format_mmpose, 17, scale=512),
    "yolo-pose": make_keypoint_factory(keypoint_files.format_yolo, 17),
    "npy-clips": make_keypoint_factory(keypoint_files.format_npy, 17, scale=512),
    "keypoint-csv": make_keypoint_factory(keypoint_files.format_table, 33, 4),
    "image-folder": make_image_folder_sample,
    "image-csv": make_image_csv_sample,
}
