"""Compare an attack step on ST-GCN++ and SGN with a plain float32 `backward()` of the same network.

    python benchmarks/imported.py [--cpu-time] [NAME ...]

The references below have their owners' form and keys: channels first, unfused norms, weight gradients and every
person. Feint imports their weights, and its logits are checked against theirs before anything is timed.
"""

import argparse
import time
from itertools import pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
from common import make_random_walks, measure_medians, print_row
from torch import nn

import feint
from feint.attacks import MIFGSM
from feint.models.inference import optimize_for_inference
from feint.runtime.allocator import tune_allocator
from feint.skeleton.layout import NTU
from feint.skeleton.networks.architecture import DEFAULT_BLOCK_WIDTHS
from feint.skeleton.networks.config import NetworkConfig
from feint.skeleton.networks.graph import Graph
from feint.skeleton.networks.importing import copy_weights
from feint.skeleton.networks.spec import inspect_checkpoint

CLASS_COUNT, JOINT_COUNT, STEP_COUNT = 60, 25, 10


def group_modules(**modules):
    return nn.ModuleDict(modules)


def make_named_sequence(**modules):
    sequence = nn.Sequential()
    for name, module in modules.items():
        sequence.add_module(name, module)
    return sequence


class PlainBlock(nn.Module):
    def __init__(self, in_channels, width):
        super().__init__()
        self.is_first, narrow = in_channels == 3, width // 6
        stride = (1 if self.is_first else width // in_channels, 1)
        down = [] if in_channels == width else [nn.Conv2d(in_channels, width, 1), nn.BatchNorm2d(width)]
        self.gcn = group_modules(
            conv=nn.Conv2d(in_channels, 3 * width, 1), bn=nn.BatchNorm2d(width), down=nn.Sequential(*down)
        )
        self.gcn.A = nn.Parameter(Graph.from_layout(NTU).make_partitions() + 0.02 * torch.randn(3, 25, 25))
        widths = [width - 5 * narrow, *[narrow] * 4]
        ends = [
            make_named_sequence(conv=nn.Conv2d(channels, channels, (3, 1), stride, (dilation, 0), (dilation, 1)))
            for dilation, channels in enumerate(widths[:4], start=1)
        ]
        branches = [
            nn.Sequential(nn.Conv2d(width, channels, 1), nn.BatchNorm2d(channels), nn.ReLU(), end)
            for channels, end in zip(widths, [*ends, nn.MaxPool2d((3, 1), stride, (1, 0))], strict=True)
        ]
        self.tcn = group_modules(
            branches=nn.ModuleList([*branches, nn.Conv2d(width, narrow, 1, stride)]),
            transform=nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, width, 1)),
            bn=nn.BatchNorm2d(width),
        )
        self.residual = nn.Identity()
        if stride[0] > 1:
            self.residual = make_named_sequence(conv=nn.Conv2d(in_channels, width, 1, stride), bn=nn.BatchNorm2d(width))

    def forward(self, x):
        y = torch.einsum("nkctv,kvw->nctw", self.gcn.conv(x).unflatten(1, (3, -1)), self.gcn.A).contiguous()
        y = F.relu(self.gcn.bn(y) + self.gcn.down(x))
        y = self.tcn.bn(self.tcn.transform(torch.cat([branch(y) for branch in self.tcn.branches], 1)))
        return F.relu(y if self.is_first else y + self.residual(x))


class PlainSTGCNPlusPlus(nn.Module):
    def __init__(self):
        super().__init__()
        blocks = [PlainBlock(*widths) for widths in pairwise([3, *DEFAULT_BLOCK_WIDTHS])]
        self.backbone = group_modules(data_bn=nn.BatchNorm1d(3 * JOINT_COUNT), gcn=nn.Sequential(*blocks))
        self.cls_head = group_modules(fc_cls=nn.Linear(256, CLASS_COUNT))

    def forward(self, x):
        y = self.backbone.data_bn(x.permute(0, 4, 3, 1, 2).reshape(-1, 3 * JOINT_COUNT, x.shape[2]))
        y = self.backbone.gcn(y.unflatten(1, (JOINT_COUNT, 3)).permute(0, 2, 3, 1).contiguous())
        return self.cls_head.fc_cls(y.mean((2, 3)).unflatten(0, (len(x), -1)).mean(1))


def make_pointwise(in_channels, out_channels, has_bias=True):
    return make_named_sequence(cnn=nn.Conv2d(in_channels, out_channels, 1, bias=has_bias))


def make_embedding(in_channels, out_channels, *norm):
    layers = make_pointwise(in_channels, 64), nn.ReLU(), make_pointwise(64, out_channels), nn.ReLU()
    return make_named_sequence(cnn=nn.Sequential(*norm, *layers))


class PlainSGN(nn.Module):
    def __init__(self):
        super().__init__()
        self.joint_embed, self.dif_embed = (
            make_embedding(
                3,
                64,
                make_named_sequence(
                    join=nn.Flatten(1, 2), bn=nn.BatchNorm1d(3 * JOINT_COUNT), split=nn.Unflatten(1, (3, -1))
                ),
            )
            for _ in range(2)
        )
        self.spa_embed, self.tem_embed = make_embedding(JOINT_COUNT, 64), make_embedding(20, 256)
        self.compute_g1 = group_modules(g1=make_pointwise(128, 256), g2=make_pointwise(128, 256))
        self.gcn1, self.gcn2, self.gcn3 = (
            group_modules(
                w=make_pointwise(*widths, has_bias=False), w1=make_pointwise(*widths), bn=nn.BatchNorm2d(widths[1])
            )
            for widths in pairwise([128, 128, 256, 256])
        )
        self.cnn = make_named_sequence(
            cnn1=nn.Conv2d(256, 256, (1, 3), padding=(0, 1)), bn1=nn.BatchNorm2d(256), relu1=nn.ReLU(),
            cnn2=nn.Conv2d(256, 512, 1), bn2=nn.BatchNorm2d(512), relu2=nn.ReLU(),
        )  # fmt: skip
        self.fc = nn.Linear(512, CLASS_COUNT)

    def forward(self, x):
        x = x[..., 0].mT.contiguous()  # (N, 3, joints, frames)
        joints = torch.eye(JOINT_COUNT)[None, :, :, None].expand(len(x), -1, -1, 20)
        frames = torch.eye(20)[None, :, None].expand(len(x), -1, JOINT_COUNT, -1)
        y = torch.cat([self.joint_embed(x) + self.dif_embed(F.pad(x.diff(), (1, 0))), self.spa_embed(joints)], 1)
        queries, keys = self.compute_g1.g1(y).permute(0, 3, 2, 1), self.compute_g1.g2(y).permute(0, 3, 1, 2)
        graphs = (queries.contiguous() @ keys.contiguous()).softmax(-1)
        for layer in (self.gcn1, self.gcn2, self.gcn3):
            mixed = (graphs @ y.permute(0, 3, 2, 1).contiguous()).permute(0, 3, 2, 1).contiguous()
            y = F.relu(layer.bn(layer.w(mixed) + layer.w1(y)))
        y = self.cnn(F.adaptive_max_pool2d(y + self.tem_embed(frames), (1, 20)))
        return self.fc(F.adaptive_max_pool2d(y, 1).flatten(1))


CASES = {
    "stgcnpp": (PlainSTGCNPlusPlus, feint.SkeletonDomain(layout=NTU, frames=100, persons=2), 4),
    "sgn": (PlainSGN, feint.SkeletonDomain(layout=NTU, frames=20), 64),
}
"""The reference, the input domain and the batch size of each network."""


def import_reference(name, reference, domain):
    state, path = reference.state_dict(), Path(f"{name}.pth")
    info = inspect_checkpoint(name, state, path)
    config = NetworkConfig.from_checkpoint(name, info, source=info.sources[0], class_count=CLASS_COUNT)
    network = config.build(domain).eval()
    copy_weights(network.backbones[0], name, state, path)
    return feint.Classifier(network, domain, metadata={"source": config.model_dump()})


def compare_steps(label, reference, model, x, y, clock):
    with torch.no_grad():
        actual = optimize_for_inference(model, precision="float32").predict_logits(x[:2])
        torch.testing.assert_close(actual, reference(x[:2]), atol=1e-4, rtol=1e-4)
    attack = MIFGSM(steps=STEP_COUNT, precision="float32")
    plain_seconds, attack_seconds = measure_medians(
        lambda: F.cross_entropy(reference(x.clone().requires_grad_()), y).backward(),
        lambda: attack(model, x, y, feint.Linf(0.01)),
        clock=clock,
    )
    step_seconds = attack_seconds / STEP_COUNT
    print_row(
        f"attack step, {label}",
        f"{step_seconds / len(x) * 1e3:.1f} ms a clip",
        f"plain float32 backward(), {plain_seconds / len(x) * 1e3:.1f} ms",
        f"{plain_seconds / step_seconds:.1f}x",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--cpu-time", action="store_true", help="measure one thread's CPU time, for a busy machine")
    arguments = parser.parse_args()
    if arguments.cpu_time:
        torch.set_num_threads(1)
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    tune_allocator()
    torch.manual_seed(0)
    for name in arguments.names or CASES:
        reference_class, domain, batch_size = CASES[name]
        reference, (x, y) = reference_class().eval(), make_random_walks(batch_size, domain)
        model = import_reference(name, reference, domain)
        compare_steps(name, reference, model, x, y, clock)
        if domain.persons > 1:
            compare_steps(f"{name}, one person present", reference, model, x * torch.tensor([1.0, 0.0]), y, clock)


if __name__ == "__main__":
    main()
