"""A temporal convolutional network that reads all coordinates of a frame as channels."""

from torch import Tensor, nn

import feint


class TemporalConvNet(nn.Module):
    """Maps clips of shape (N, channels, frames, joints, persons) to logits of shape (N, classes)."""

    def __init__(self, config: feint.BackboneConfig) -> None:
        super().__init__()
        input_count = config.channel_count * config.joint_count * config.person_count
        channel_count = max(round(64 * config.width), 1)
        self.layers = nn.Sequential(
            nn.BatchNorm1d(input_count),
            nn.Conv1d(input_count, channel_count, 5, padding=2),
            nn.ReLU(),
            nn.Conv1d(channel_count, channel_count, 5, stride=2, padding=2),
            nn.ReLU(),
        )
        self.classify = nn.Linear(channel_count, config.class_count)

    def forward(self, x: Tensor) -> Tensor:
        return self.classify(self.layers(x.movedim(2, -1).flatten(1, 3)).mean(2))


SPEC = feint.NetworkSpec(build=TemporalConvNet)
