"""Small third-party checkpoints with generated weights, written from the formats' descriptions."""

import numpy as np
import torch

NORM_NAMES = ("weight", "bias", "running_mean", "running_var")


def make_pyskl_state(joint_count=17, class_count=2, widths=(12, 24), seed=0, classifier="fc_cls"):
    """Return the state dict of pyskl's ST-GCN++ with these block widths."""
    generator, state = torch.Generator().manual_seed(seed), {}

    def add_conv(name, in_channels, out_channels, kernel=1):
        weight = torch.randn(out_channels, in_channels, kernel, 1, generator=generator) / (in_channels * kernel) ** 0.5
        state.update({f"{name}.weight": weight, f"{name}.bias": torch.zeros(out_channels)})

    def add_norm(name, size):
        state.update({f"{name}.{key}": torch.full((size,), float(key in NORM_NAMES[::3])) for key in NORM_NAMES})

    add_norm("backbone.data_bn", 3 * joint_count)
    for index, (before, width) in enumerate(zip((3, *widths), widths, strict=False)):
        block = f"backbone.gcn.{index}"
        state[f"{block}.gcn.A"] = torch.randn(3, joint_count, joint_count, generator=generator) / joint_count**0.5
        add_conv(f"{block}.gcn.conv", before, 3 * width)
        add_conv(f"{block}.gcn.down.0", before, width)
        add_conv(f"{block}.tcn.transform.2", width, width)
        add_conv(f"{block}.tcn.branches.5", width, width // 6)
        for name in ("gcn.bn", "gcn.down.1", "tcn.transform.0", "tcn.bn"):
            add_norm(f"{block}.{name}", width)
        for branch in range(5):
            add_conv(f"{block}.tcn.branches.{branch}.0", width, width // 6)
            add_norm(f"{block}.tcn.branches.{branch}.1", width // 6)
            if branch < 4:
                add_conv(f"{block}.tcn.branches.{branch}.3.conv", width // 6, width // 6, 3)
        if index:
            add_conv(f"{block}.residual.conv", before, width)
            add_norm(f"{block}.residual.bn", width)
    state[f"cls_head.{classifier}.weight"] = torch.randn(class_count, widths[-1], generator=generator)
    state[f"cls_head.{classifier}.bias"] = torch.zeros(class_count)
    return state


def save_training_file(state, path):
    """Save `state` as pyskl's training does, and return `path`."""
    torch.save({"meta": {"top1_acc": np.float64(0.9)}, "state_dict": state}, path)
    return path
