"""Pipelines against their owners' descriptions and outputs."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation
from support import get_shared_path

import feint
from feint.skeleton.domain import SkeletonDomain
from feint.skeleton.layout import NTU
from feint.skeleton.pipeline import PIPELINES, Pipeline
from feint.skeleton.pipeline_model import PipelineTransform
from feint.skeleton.pipeline_ops import apply_pipeline
from feint.skeleton.preparation import prepare_clip

ALL_PIPELINES = PIPELINES | {name: Pipeline.from_preparation(name, 16, 2) for name in ("clip", "frame", "paper")}


def make_motion(frame_count, person_count=1, seed=0):
    return np.random.default_rng(seed).uniform(0.1, 0.9, (frame_count, person_count, 25, 3))


def run_pipeline(name, clips):
    pipeline = ALL_PIPELINES[name]
    return apply_pipeline(pipeline, clips, NTU, 2 if pipeline.normalization == "image" else 3)


def transform_clips(name, x):
    return PipelineTransform(PIPELINES[name], SkeletonDomain(layout=NTU))(x)


@pytest.mark.parametrize("name", ALL_PIPELINES)
def test_padded_tensor_batch_equals_each_array_alone(name):
    motions = [make_motion(length, 3, length) for length in (1, 7, 45, 130, 310)]
    motions[2][:4, 0], motions[2][20:23], motions[3][:, :, 5] = 0, 0, 0
    batch = torch.tensor(np.stack([np.pad(m, [(0, 320 - len(m))] + [(0, 0)] * 3) for m in motions]))
    expected = np.concatenate([run_pipeline(name, motion[None]) for motion in motions])
    np.testing.assert_allclose(run_pipeline(name, batch), expected, atol=1e-12)


@pytest.mark.parametrize("name", ALL_PIPELINES)
def test_gradient_is_finite_in_degenerate_poses(name):
    clips = torch.tensor(make_motion(6, 2)).float().repeat(6, 1, 1, 1, 1)
    clips[0], clips[1] = 0, 0.5
    for clip, spine in zip(clips[2:], [(0, 0, 1), (0, 0, -1), (1e-11, 0, -1), (0, 0, 0)], strict=True):
        clip[:, :, 0], clip[:, :, 4], clip[:, :, 8] = 0, torch.tensor([1.0, 1, 1]), torch.tensor([0.0, 1, 1])
        clip[:, :, 1] = torch.tensor(spine)
    output = run_pipeline(name, clips.requires_grad_())
    assert output.isfinite().all()
    assert not output[0].any()
    assert torch.autograd.grad(output.sin().sum(), clips)[0].isfinite().all()


@pytest.mark.parametrize("name", ALL_PIPELINES)
def test_gradient_equals_finite_differences(name):
    clips = torch.tensor(make_motion(5, 2)[None], requires_grad=True)
    assert torch.autograd.gradcheck(lambda clips: run_pipeline(name, clips), clips, fast_mode=True)


def test_pyskl_3d_follows_the_person_who_is_present_longest():
    motion = make_motion(30, 2)
    motion[10:, 0], motion[:3, 1] = 0, 0
    expected = motion[3:, ::-1]
    expected = (expected - expected[0, 0, 1]) * expected.any(-1, keepdims=True)
    for start, end, axis in ((0, 1, (0, 0, 1)), (4, 8, (1, 0, 0))):
        expected = expected @ Rotation.align_vectors(axis, expected[0, 0, end] - expected[0, 0, start])[0].as_matrix().T
    np.testing.assert_allclose(run_pipeline("pyskl-3d", motion[None])[0], expected[np.arange(100) % 27], atol=1e-12)


def test_ctrgcn_ntu_crops_and_resizes():
    motion = make_motion(85, 2)
    motion[50:, 1] = 0
    centered = torch.tensor((motion - motion[0, 0, 1]) * motion.any(-1, keepdims=True))[2:-2]
    expected = F.interpolate(centered.flatten(1).T[None], 64, mode="linear")[0].T.reshape(64, 2, 25, 3)
    np.testing.assert_allclose(run_pipeline("ctrgcn-ntu", motion[None])[0], expected, atol=1e-12)


@pytest.mark.parametrize("length", [18, 35, 70])
def test_ctrgcn_nw_ucla_maps_each_axis_to_the_unit_range(length):
    motion = make_motion(length)
    expected = 2 * (motion - motion.min((0, 1, 2))) / np.ptp(motion, (0, 1, 2)) - 1
    actual = run_pipeline("ctrgcn-nw-ucla", motion[None])[0]
    np.testing.assert_allclose(actual, expected[np.linspace(0, length - 1, 52).astype(int)], atol=1e-12)


def test_sgn_interleaves_two_persons():
    motion = make_motion(30, 2)
    motion[10:, 1] = 0
    sequence = np.concatenate([motion[:10].reshape(20, 1, 25, 3), motion[10:, :1]])
    np.testing.assert_allclose(run_pipeline("sgn", motion[None])[0], sequence[1::2] - motion[0, 0, 1])


def test_kinetics_takes_the_most_confident_persons_of_each_frame():
    motion = make_motion(8, 3)
    motion[2], motion[3, :, 4, 2] = 0, 0
    expected = np.stack([frame[np.argsort(-frame[..., 2].sum(1))[:2]] for frame in motion])
    expected[..., :2] = (expected[..., :2] - 0.5) * (1, -1) * (expected[..., 2:] > 0)
    actual = run_pipeline("agcn-kinetics", motion[None])[0]
    np.testing.assert_allclose(actual[:8], expected)
    assert not actual[8:].any()


def test_only_pyskl_zeroes_unconfident_joints():
    motion = make_motion(4, 2)
    motion[:, 1], motion[1, 0, 3, 2], motion[2, 0, 5] = 0, 0.01, 0
    expected = motion.copy()
    expected[:, 0, :, :2] = 2 * motion[:, 0, :, :2] - 1
    np.testing.assert_allclose(run_pipeline("mmaction2-2d", motion[None])[0, 4:8], expected)
    expected[1, 0, 3, :2] = expected[2, 0, 5, :2] = 0
    np.testing.assert_allclose(run_pipeline("pyskl-2d", motion[None])[0, 4:8], expected)


@pytest.mark.parametrize("preparation", ["clip", "frame", "paper"])
def test_prepare_clip_leaves_confidence_alone(preparation):
    motion = make_motion(9)
    motion[..., 2] = 0.7
    clip = prepare_clip(motion, NTU, 12, preparation, coordinate_count=2)
    assert (clip[..., 2] == 0.7).all()
    assert not clip[0, 0, 1, :2].any()


def test_pipelines_give_the_inputs_of_the_trained_checkpoints():
    expected = np.load(get_shared_path("pretrained/expected.npz"))
    x = torch.tensor(np.load(get_shared_path("pretrained/clips.npz"))["x_test"][:2])
    for name, actual in {
        "stgcn-official": transform_clips("stgcn-ntu", x),
        "ctrgcn-pyskl": transform_clips("pyskl-3d", x).permute(0, 4, 2, 3, 1),
        "sgn": transform_clips("sgn", x)[..., 0].permute(0, 2, 3, 1).flatten(2),
    }.items():
        np.testing.assert_allclose(actual, expected[f"input_{name}"], atol=1e-5)


@pytest.mark.parametrize("network", ["stgcn", "ctrgcn"])
def test_pipelines_give_the_official_inputs_of_ntu_files(network):
    directory = get_shared_path("cases/inputs/import-official-preparation")
    actual = transform_clips(f"{network}-ntu", feint.load_dataset(directory / "data", preparation="none").test.x)
    np.testing.assert_allclose(actual, np.load(directory / "expected.npz")[f"{network}_input"], atol=1e-5)
