"""The arrays that describe skeleton clips in an `.npz` file."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from feint.skeleton.domain import SkeletonDomain


def describe_clip_arrays(domain: SkeletonDomain) -> dict[str, Any]:
    """Return the arrays from which the `.npz` reader restores `domain`. Those that do not apply are None."""
    return {
        "parents": np.array(domain.layout.parents, np.int64),
        "metres_per_unit": domain.metres_per_unit,
        "channels": domain.channel_letters,
        "image_unit": domain.image_unit,
        "image_size": domain.image_size,
    }


def count_frames(x: Tensor) -> list[int]:
    """Return the length of each of the (N, channels, frames, joints, persons) clips, without trailing zero frames."""
    return ((x != 0).any(dim=(1, 3, 4)) * torch.arange(1, x.shape[2] + 1)).amax(1).tolist()
