"""Loading of published perturbation arrays."""

from pathlib import Path

import numpy as np
import pytest
import scipy

import feint


@pytest.mark.parametrize(("options", "expected"), [({}, [2, 4, 8]), ({"channel_order": "bgr"}, [8, 4, 2])])
@pytest.mark.parametrize("channel_axis", [0, 2])
def test_load_perturbation_converts_channel_order(
    options: dict[str, str], expected: list[int], channel_axis: int, tmp_path: Path
) -> None:
    np.save(tmp_path / "array.npy", np.moveaxis(np.ones((8, 8, 3)) * [2, 4, 8], 2, channel_axis))
    perturbation = feint.load_perturbation(tmp_path / "array.npy", **options)
    assert (255 * perturbation.delta[:, 0, 0]).tolist() == pytest.approx(expected)
    assert ("read as BGR" if options else "assumed to be RGB") in perturbation.metadata["notes"][-1]


def test_load_perturbation_validates_channel_order(data, tmp_path: Path) -> None:
    with pytest.raises(feint.FeintError, match=r"'rgb' or 'bgr', got 'grb'"):
        feint.load_perturbation(tmp_path / "array.npy", channel_order="grb")
    for name, domain in (("uap.safetensors", None), ("clip.npy", data.domain)):
        with pytest.raises(feint.FeintError, match="only to image arrays"):
            feint.load_perturbation(tmp_path / name, domain, "bgr")


@pytest.mark.parametrize("magnitude", [0.99999, 1.0])
def test_load_perturbation_rejects_magnitude_1(magnitude: float, tmp_path: Path) -> None:
    np.save(tmp_path / "array.npy", np.full((3, 8, 8), magnitude))
    with pytest.raises(feint.FeintError, match="ambiguous"):
        feint.load_perturbation(tmp_path / "array.npy")


@pytest.mark.parametrize(("levels", "expected"), [(32, False), (45, True)])
def test_load_perturbation_notes_unusually_large_array(levels: int, expected: bool, tmp_path: Path) -> None:
    np.save(tmp_path / "array.npy", np.full((3, 8, 8), levels / 255))
    notes = feint.load_perturbation(tmp_path / "array.npy").metadata["notes"]
    assert any(f"large budget of {levels}/255" in note for note in notes) == expected


def test_load_perturbation_checks_skeleton_array_shape(data, tmp_path: Path) -> None:
    np.save(tmp_path / "clip.npy", np.full((1, *data.domain.shape), 2.0))
    perturbation = feint.load_perturbation(tmp_path / "clip.npy", data.domain)
    assert (perturbation.delta.shape, perturbation.budget.eps) == (data.domain.shape, 2)
    np.save(tmp_path / "clip.npy", np.ones((3, 8, 8)))
    with pytest.raises(feint.FeintError, match=r"has shape \(3, 8, 8\), expected"):
        feint.load_perturbation(tmp_path / "clip.npy", data.domain)


def test_load_perturbation_reads_matlab_array(tmp_path):
    r = np.random.default_rng(0).uniform(-10, 10, (8, 8, 3))
    scipy.io.savemat(tmp_path / "a.mat", {"r": r, "rate": 0.9})
    np.testing.assert_allclose(feint.load_perturbation(tmp_path / "a.mat").delta, r.transpose(2, 0, 1) / 255, atol=1e-7)
    scipy.io.savemat(tmp_path / "b.mat", {"v": r, "w": r})
    with pytest.raises(feint.FeintError, match=r"b\.mat.*one variable"):
        feint.load_perturbation(tmp_path / "b.mat")
