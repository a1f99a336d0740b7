import json

import numpy as np
import pytest
import torch
from support import write_ntu

import feint
from feint.core.reader import ReadRequest

LAYOUT = feint.Layout(parents=(-1, 0, 1))


def make_motion(frame_count):
    return np.random.default_rng(frame_count).uniform(1, 2, (frame_count, 1, 3, 3)).astype(np.float32)


@pytest.fixture
def read_motions(tmp_path):
    def read_dataset(motions, image_sizes=(None, None), **options):
        clips = [
            feint.Clip(str(tmp_path / "walk" / f"{index}.txt"), 0, True, motion, image_size=size)
            for index, (motion, size) in enumerate(zip(motions, image_sizes, strict=True))
        ]
        raw = feint.RawDataset(LAYOUT, None, clips, 2, coordinate_count=2, auxiliary_count=1, image_unit="pixel")
        reader = feint.make_skeleton_reader(".*", lambda *_: raw)
        return reader.read(ReadRequest("mock", tmp_path, [], options, {}, None))

    return read_dataset


def test_raw_clips_are_untouched_and_padded_to_the_longest(read_motions):
    motions = [make_motion(4), make_motion(70)]
    motions[0][1] = 0
    data = read_motions(motions, preparation="none")
    expected = np.zeros((2, 3, 70, 3, 2), np.float32)
    for clip, motion in zip(expected, motions, strict=True):
        clip[:, : len(motion), :, :1] = motion.transpose(3, 0, 2, 1)
    assert np.array_equal(data.test.x, expected)
    assert np.array_equal(data.test[::-1].x, expected[::-1])
    assert (data.domain.preparation, data.domain.metres_per_unit, data.repaired) == ("none", None, {})
    assert read_motions(motions, preparation="none", frames=80).test.fingerprint != data.test.fingerprint
    with pytest.raises(feint.FeintError, match=r"1\.txt has 70 frames, but frames=60"):
        read_motions(motions, preparation="none", frames=60)


def test_preparation_leaves_confidence_uncentered(read_motions):
    motions = [make_motion(5), make_motion(5)]
    assert np.array_equal(read_motions(motions, frames=5).test.x[0, 2, :, :, 0], motions[0][:, 0, :, 2])


def test_pixels_of_another_image_size_are_rescaled_invertibly(read_motions):
    motions = [make_motion(2), make_motion(2)]
    data = read_motions(motions, [(640, 480), (320, 120)], preparation="none")
    assert (data.domain.image_size, data.test.inputs.image_sizes) == ((640, 480), [[640, 480], [320, 120]])
    assert torch.equal(data.test.x[1], data.test.x[0] * torch.tensor([2, 4, 1]).view(3, 1, 1, 1))
    assert sum(data.repaired.values()) == 1


def test_names_are_relative_and_follow_their_samples(read_motions):
    samples = read_motions([make_motion(2), make_motion(3)]).test
    assert samples[::-1].names == ["walk/1.txt", "walk/0.txt"]
    assert samples.sample(1).names == [samples.names[samples.sample(1).rows[0]]]


def test_prepared_arrays_accept_only_the_preparation_none(data_path, data):
    raw = feint.load_dataset(data_path, preparation="none")
    assert raw.domain.preparation == "none"
    assert torch.equal(raw.test.x, data.test.x)
    with pytest.raises(feint.FeintError, match="preparation"):
        feint.load_dataset(data_path, preparation="frame")


def test_data_info_shows_channels_unit_and_layout(cli, tmp_path):
    directory = write_ntu(tmp_path / "ntu", actions=(1,))
    info = json.loads(cli("data", "info", directory, "--json", "--data-set", "preparation=none").out)
    expected = {"coordinates": 3, "auxiliary": 0, "unit": "m", "layout": "ntu25", "preparation": "none"}
    assert expected.items() <= info.items()
