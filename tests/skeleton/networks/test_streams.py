import pytest
import torch
from support.regression import build_seeded_network

import feint
from feint.models.inference import optimize_for_inference
from feint.registry import builtin
from feint.skeleton.layout import COCO, COCO_18, NTU, NW_UCLA
from feint.skeleton.networks.architecture import Architecture
from feint.skeleton.networks.config import NetworkConfig
from feint.skeleton.pipeline import PIPELINES
from feint.skeleton.pipeline_model import attach_pipeline

CONFIDENCE_DOMAIN = feint.SkeletonDomain(layout=COCO_18, frames=6, persons=2, coordinate_count=2, auxiliary_count=1)


def build_network(domain, network="stgcn", variant=None, **options):
    config = NetworkConfig(
        network=network, classes=3, width=0.125, architecture=Architecture(variant=variant), **options
    )
    return build_seeded_network(config, domain)


@pytest.mark.parametrize("variant", [None, "pyskl", "official"])
def test_streams_average_confidence_except_in_official_networks(variant):
    network, x = build_network(CONFIDENCE_DOMAIN, variant=variant), torch.rand(2, *CONFIDENCE_DOMAIN.shape)

    def combine_ends(end, start):
        return torch.stack(
            [*(end - start).unbind(1)[:2], (end - start if variant == "official" else (end + start) / 2)[:, 2]], 1
        )

    bones, motion = network.derive_input(x, "bone"), network.derive_input(x, "joint-motion")
    torch.testing.assert_close(bones[:, :, :, 4], combine_ends(x[:, :, :, 4], x[:, :, :, 3]))
    torch.testing.assert_close(motion[:, :, 1], combine_ends(x[:, :, 2], x[:, :, 1]))
    assert not motion[:, :, -1].any()
    torch.testing.assert_close(network.derive_input(x, "bone-motion"), network.derive_input(bones, "joint-motion"))


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        (NTU, [1, 20, 20, 2, 20, 4, 5, 6, 20, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18, 20, 22, 7, 24, 11]),
        (NW_UCLA, [1, 2, 2, 2, 2, 4, 5, 6, 2, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18]),
        (COCO, [0, 0, 0, 1, 2, 0, 0, 5, 6, 7, 8, 0, 0, 11, 12, 13, 14]),
        (COCO_18, [0, 0, 1, 2, 3, 1, 5, 6, 2, 8, 9, 5, 11, 12, 0, 0, 14, 15]),
    ],
)
def test_imported_networks_use_published_bones(layout, expected):
    assert build_network(feint.SkeletonDomain(layout=layout), variant="official").bone_parents.tolist() == expected


def test_ensemble_sums_weighted_logits_and_skips_absent_person():
    streams, weights = ["joint", "bone", "joint-motion", "bone-motion"], (0.6, 0.6, 0.4, 0.4)
    network = build_network(CONFIDENCE_DOMAIN, stream=streams, stream_weights=weights)
    x = torch.rand(2, *CONFIDENCE_DOMAIN.shape) * torch.tensor([1.0, 0.0])
    expected = sum(
        weight * backbone(network.derive_input(x, stream))
        for backbone, stream, weight in zip(network.backbones, streams, weights, strict=True)
    )
    fused = optimize_for_inference(feint.Classifier(network, CONFIDENCE_DOMAIN), precision="float32")
    torch.testing.assert_close(fused.predict_logits(x), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stream": "joint+bones"}, "bones"),
        ({"stream": []}, "1 to 8 streams"),
        ({"stream": "both", "stream_weights": [1]}, "one weight for each"),
        ({"stream_weights": [-1]}, "stream_weights"),
    ],
)
def test_network_config_rejects_invalid_streams(options, message):
    with pytest.raises(feint.FeintError, match=message):
        NetworkConfig(network="stgcn", classes=3, **options)


def test_network_config_serializes_as_in_earlier_versions_at_defaults():
    expected = {"network": "stgcn", "classes": 3, "width": 1.0, "stream": "both", "imported": False}
    assert NetworkConfig(network="stgcn", classes=3, stream="joint+bone").model_dump() == expected


@pytest.mark.parametrize(("coordinate_count", "auxiliary_count"), [(2, 0), (3, 5)])
@pytest.mark.parametrize("name", builtin.NETWORKS)
def test_fused_network_matches_plain_one_for_any_channel_count(name, coordinate_count, auxiliary_count):
    domain = CONFIDENCE_DOMAIN.replace(coordinate_count=coordinate_count, auxiliary_count=auxiliary_count)
    network, x = build_network(domain, name, stream="bone-motion"), torch.randn(2, *domain.shape, requires_grad=True)
    fused = optimize_for_inference(feint.Classifier(network, domain), precision="float32")
    actual, expected = fused(x.to(fused.device)).cpu(), network(x)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    actual_gradient, gradient = (torch.autograd.grad(logits[:, 0].sum(), x)[0] for logits in (actual, expected))
    assert (actual_gradient - gradient).norm() < 2e-2 * gradient.norm()


@pytest.mark.parametrize("length", [4, 18])
def test_pyskl_motion_stream_takes_differences_before_frame_sampling(length, tmp_path):
    domain = CONFIDENCE_DOMAIN.replace(image_unit="fraction")
    config = NetworkConfig(
        network="stgcnpp", classes=3, width=0.125, stream="joint-motion", architecture={"variant": "pyskl"}
    )
    network = build_seeded_network(config, domain)
    original = feint.Classifier(network, domain, metadata={"source": config.model_dump()})
    feint.save_model(attach_pipeline(original, PIPELINES["mmaction2-2d"].replace(frames=6)), tmp_path / "m.safetensors")
    x = torch.rand(2, 3, length, 18, 2)
    motion = torch.zeros_like(x)
    motion[:, :2, :-1], motion[:, 2, :-1] = 2 * x[:, :2].diff(dim=2), (x[:, 2, 1:] + x[:, 2, :-1]) / 2
    expected = network.backbones[0](motion[:, :, [0, 1, 2, 3, 0, 1] if length == 4 else [1, 4, 7, 10, 13, 16]])
    padded = torch.cat([x, torch.zeros_like(x)], 2)
    torch.testing.assert_close(feint.load_model(tmp_path / "m.safetensors")(padded), expected, atol=1e-4, rtol=0)
