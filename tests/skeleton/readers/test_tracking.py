import numpy as np
from support.keypoint_files import make_keypoints

from feint.skeleton.readers.tracking import EXTRA_BODIES, track_persons


def track_shuffled(motion, person_limit=None):
    rng = np.random.default_rng(1)
    pairs = [
        (person, index) for index, frame in enumerate(motion) for person in (rng.permutation(frame) if index else frame)
    ]
    return track_persons(*zip(*pairs, strict=True), len(motion), "a", person_limit)


def test_track_persons_follows_persons_who_pass_each_other_or_disappear():
    motion = make_keypoints(60, 2, scale=500)
    motion[:, 0, :, 0] += 4 * np.arange(60)[:, None]
    motion[:, 1, :, 1] += 30
    motion[5:9, 0] = motion[45:52, 1] = motion[20, 0, :6] = 0
    np.testing.assert_allclose(track_shuffled(motion)[0], motion, rtol=1e-6)


def test_track_persons_keeps_the_most_confident_persons():
    motion = make_keypoints(6, 3)
    motion[:, 0, :, 2] /= 10
    actual, reason = track_shuffled(motion)
    np.testing.assert_allclose(actual, motion[:, 1:], rtol=1e-6)
    assert reason == EXTRA_BODIES
    assert track_shuffled(motion, 3)[0].shape == motion.shape


def test_track_persons_merges_a_split_body():
    body = make_keypoints(3)
    motion = np.concatenate([body, 0 * body], 1)
    motion[1, 1, 9:], motion[1, 0, 9:] = body[1, 0, 9:], 0
    actual, reason = track_shuffled(motion)
    np.testing.assert_allclose(actual, body, rtol=1e-6)
    assert "split" in reason


def test_track_persons_prefers_identifiers_to_positions():
    motion = make_keypoints(2, 2)
    actual, _ = track_persons(motion.reshape(4, 17, 3), [0, 0, 1, 1], 2, "a", None, [7, 3, 3, 7])
    np.testing.assert_allclose(actual[1], motion[1, ::-1], rtol=1e-6)
