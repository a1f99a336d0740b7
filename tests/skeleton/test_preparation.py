"""Resampling, centering and alignment of clips."""

import numpy as np
import pytest
from support import make_standing_clip

from feint.skeleton import layout
from feint.skeleton.preparation import prepare_clip


def test_paper_preparation_loops_centers_and_aligns():
    motion = np.stack([make_standing_clip(50), np.zeros((50, 25, 3))], axis=1)
    clip = prepare_clip(motion, layout.NTU, 60, "paper")
    np.testing.assert_allclose(clip[:10], clip[10:20])
    assert not clip[:, 0, 1].any()
    assert not clip[:, 1].any()
    shoulders = clip[0, 0, 8] - clip[0, 0, 4]
    np.testing.assert_allclose(shoulders, (np.linalg.norm(motion[0, 0, 8] - motion[0, 0, 4]), 0, 0), atol=1e-9)


def test_clip_preparation_preserves_translation_and_frame_preparation_removes_it():
    walking = (make_standing_clip(1) + np.linspace(0, 1, 30)[:, None, None] * (1, 0, 0))[:, None]
    assert prepare_clip(walking, layout.NTU, 60, "clip")[[0, -1], 0, 1, 0].tolist() == pytest.approx([0, 1])
    assert not prepare_clip(walking, layout.NTU, 60, "frame")[:, 0, 1].any()
