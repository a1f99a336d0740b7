"""Images in NumPy arrays."""

import numpy as np
import pytest
import torch
from PIL import Image

import feint

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), np.uint8)


@pytest.mark.parametrize("convert", [np.asarray, np.float32, lambda pixels: pixels / 255])
@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_image_array_reader_converts_axes_range_and_channels(axes, channel_count, convert, tmp_path):
    pixels = PIXELS[..., :channel_count]
    x = convert(pixels).transpose(axes)
    np.savez(tmp_path / "a.npz", x_train=x[:1], y_train=[2], x_test=x[1:], y_test=np.eye(2), names_test=["a", "b"])
    data, expected = feint.load_dataset(tmp_path), np.broadcast_to(pixels, PIXELS.shape).transpose(0, 3, 1, 2) / 255
    np.testing.assert_allclose(torch.cat([data.train.x, data.test.x]), expected, atol=1e-6)
    assert (data.train.labels.tolist(), data.test.labels.tolist(), data.test.names) == ([2], [0, 1], ["a", "b"])


def test_image_array_reader_finds_labels_and_resizes_as_for_files(tmp_path):
    np.save(tmp_path / "test_images.npy", PIXELS)
    np.save(tmp_path / "test_labels.npy", [4, 5, 6])
    (tmp_path / "test").mkdir()
    Image.fromarray(PIXELS[0]).save(tmp_path / "test" / "a.png")
    data = feint.load_dataset(tmp_path / "test_images.npy", size=6)
    torch.testing.assert_close(data.test.x[:1], feint.load_dataset(tmp_path / "test", size=6).test.x)
    assert data.test.labels.tolist() == [4, 5, 6]


@pytest.mark.parametrize("x", [PIXELS / 128 - 1, PIXELS / 100, PIXELS // 128, PIXELS * 2.0, PIXELS * np.nan])
def test_image_array_reader_rejects_ambiguous_ranges(x, tmp_path):
    np.save(tmp_path / "a.npy", x)
    with pytest.raises(feint.FeintError, match=r"a\.npy is ambiguous"):
        feint.load_dataset(tmp_path)


@pytest.mark.parametrize("shape", [(2, 40, 17, 3), (2, 3, 40, 17), (2, 51, 51)])
def test_image_array_reader_leaves_clips_to_the_npz_reader(shape, tmp_path):
    np.savez(tmp_path / "a.npz", x_test=np.full(shape, 0.5), y_test=[0, 1])
    assert feint.load_dataset(tmp_path).format == "npz"
