"""A temporal band-pass and joint-mean filter, which selects gradient components that transfer between networks."""

import torch
from torch import Tensor

CENTER_PERIOD = 12  # the default period of the band's center, in frames
RELATIVE_BANDWIDTH = 0.4  # the standard deviation of the Gaussian pass band, as a fraction of its center
STOP_BAND_GAIN = 0.3  # the gain at frequencies far from the band
JOINT_MEAN_WEIGHT = 3.0


def filter_band_and_joint_mean(
    direction: Tensor, mask: Tensor, cycles: float | None = None, joint_mean_weight: float = JOINT_MEAN_WEIGHT
) -> Tensor:
    """Amplify a band of temporal frequencies in `direction`, then add the mean over each person's joints.

    Args:
        direction: (N, channels, frames, joints, persons) gradients or ascent directions.
        mask: The perturbation mask, of the same shape. Masked-out joints are excluded from the mean.
        cycles: The center of the band, in cycles per clip. 0 disables it; None is one cycle per `CENTER_PERIOD` frames.
        joint_mean_weight: The weight of the joint mean.

    Returns:
        The filtered direction, of the same shape. It is not masked.
    """
    frame_count = direction.shape[2]
    cycles = frame_count / CENTER_PERIOD if cycles is None else cycles
    if cycles:
        offsets = (torch.arange(frame_count // 2 + 1, device=direction.device) - cycles) / (RELATIVE_BANDWIDTH * cycles)
        gains = STOP_BAND_GAIN + torch.exp(-offsets.square() / 2)
        direction = torch.fft.irfft(torch.fft.rfft(direction, dim=2) * gains[:, None, None], frame_count, dim=2)
    joint_mean = (direction * mask).sum(3, keepdim=True) / mask.sum(3, keepdim=True).clamp_min(1)
    return direction + joint_mean_weight * joint_mean
