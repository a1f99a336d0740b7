"""Decoding image files."""

import numpy as np
import pytest
import torch
from PIL import Image

import feint
from feint.image.codec import decode_image


def test_image_store_converts_every_mode_to_rgb(tmp_path):
    gray = Image.new("L", (40, 30), 128)
    for mode, name in (("L", "a.png"), ("RGBA", "b.png"), ("CMYK", "c.jpg"), ("P", "d.gif")):
        gray.convert(mode).save(tmp_path / name)
    Image.fromarray(np.full((30, 40), 128 * 257, np.uint16)).save(tmp_path / "e.png")
    gray.save(tmp_path / "f.JPEG", "PNG")
    for ignored_name in (".DS_Store", "._a.png"):
        (tmp_path / ignored_name).write_bytes(b"\0\5\26\7")
    data = feint.load_dataset(tmp_path, size=16)
    torch.testing.assert_close(
        torch.cat([data.train.x, data.test.x]), torch.full((6, 3, 16, 16), 128 / 255), atol=0.01, rtol=0
    )


def test_decode_image_applies_exif_rotation(tmp_path):
    pixels, exif = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(decode_image(tmp_path / "a.png", 8), np.rot90(pixels, -1))


def test_decode_image_rejects_truncated_and_oversized_files(tmp_path):
    Image.effect_noise((64, 64), 50).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:900])
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    for name, cause in (("cut.jpg", "truncated"), ("huge.png", "pixels")):
        with pytest.raises(feint.FeintError, match=f"{name}.*{cause}"):
            decode_image(tmp_path / name, 16)
