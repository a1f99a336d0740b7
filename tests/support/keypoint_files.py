"""Pose estimators' files. Each `format_*` maps (frames, persons, joints, channels) arrays to contents by file name."""

import io
import json

import numpy as np

import feint


def make_keypoints(frame_count=4, person_count=1, joint_count=17, channel_count=3, scale=1, seed=0):
    """Return persons who stand side by side in an image of side `scale`, with the other channels in (0, 1)."""
    rng = np.random.default_rng(seed)
    motion = rng.uniform(0.3, 0.9, (frame_count, person_count, joint_count, channel_count))
    pose = rng.uniform((0.05, 0.2), (0.2, 0.8), (joint_count, 2))
    motion[..., :2] = pose + motion[..., :2] / 100
    motion[..., 0] += 0.25 * np.arange(person_count)[:, None]
    motion[..., :2] *= scale
    return motion.round(4)


def list_persons(frame):
    return [person for person in frame if person.any()]


def format_openpose(motion, name="a", key="pose_keypoints_2d"):
    return {
        f"{name}_{index:012}_keypoints.json": json.dumps(
            {"people": [{"person_id": [-1], key: person.ravel().tolist()} for person in list_persons(frame)]}
        )
        for index, frame in enumerate(motion)
    }


def format_kinetics(motion, name="a", first_index=1, label="wave", label_index=2):
    frames = [
        {
            "frame_index": index,
            "skeleton": [{"pose": p[:, :2].ravel().tolist(), "score": p[:, 2].tolist()} for p in list_persons(frame)],
        }
        for index, frame in enumerate(motion, first_index)
    ]
    return {f"{name}.json": json.dumps({"data": frames, "label": label, "label_index": label_index})}


def format_mmskeleton(motion, name="a", category_id=2, resolution=(340, 256)):
    info = {"resolution": resolution, "num_frame": len(motion), "keypoint_channels": ["x", "y", "score"]}
    annotations = [
        {"frame_index": index, "id": number, "keypoints": person.tolist()}
        for index, frame in enumerate(motion)
        for number, person in enumerate(list_persons(frame))
    ]
    return {f"{name}.json": json.dumps({"info": info, "annotations": annotations, "category_id": category_id})}


def format_mmpose(motion, name="a", is_demo=False):
    frames = [
        {
            "frame_id": index,
            "instances": [
                {"keypoints": person[:, :2].tolist(), "keypoint_scores": person[:, 2].tolist()}
                for person in list_persons(frame)
            ],
        }
        for index, frame in enumerate(motion, int(is_demo))
    ]
    return {f"{name}.json": json.dumps({"meta_info": {}, "instance_info": frames} if is_demo else frames)}


def format_yolo(motion, name="a", suffixes=("",) * 3):
    return {
        f"{name}_{index}.txt": "".join(
            f"0 0.5 0.5 0.2 0.6 {' '.join(map(str, person.ravel()))}{suffix}\n"
            for person, suffix in zip(list_persons(frame), suffixes, strict=False)
        )
        for index, frame in enumerate(motion, 1)
        if frame.any()
    }


def format_npy(motion, name="a"):
    np.save(buffer := io.BytesIO(), motion[:, 0])
    return {f"{name}.npy": buffer.getvalue()}


def format_rows(header, rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in ([header] if header else []) + list(rows))


def list_column_names(joint_count=33, channels="xyzv", first_number=1):
    return [f"{channel}{joint + first_number}" for joint in range(joint_count) for channel in channels]


def format_table(motion, name="a"):
    header = list_column_names(motion.shape[2], "xyzv"[: motion.shape[3]])
    return {f"{name}.csv": format_rows(header, motion.reshape(len(motion), -1))}


def write_files(directory, files):
    for name, contents in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return directory


def load_clips(path, **options):
    """Return the raw data set, and each clip's class name and (frames, persons, joints, channels) array by name."""
    data = feint.load_dataset(path, preparation="none", **options)
    return data, {
        name: (data.class_names[label], x.permute(1, 3, 2, 0).numpy())
        for split in (data.train, data.validation, data.test)
        if len(split)
        for name, label, x in zip(split.names, split.labels, split.x, strict=True)
    }
