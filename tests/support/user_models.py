"""Modules that take other axis orders than Feint's, for clips of 16 frames, 20 joints and 1 person."""

import torch
from torch import nn


class RecurrentModel(nn.Module):
    """Takes (N, T, 60), or (T, N, 60) without `batch_first`."""

    def __init__(self, batch_first=True):
        super().__init__()
        torch.manual_seed(0)
        self.lstm, self.head = nn.LSTM(60, 8, batch_first=batch_first), nn.Linear(8, 8)

    def forward(self, x):
        return self.head(self.lstm(x)[1][0][-1])


class FrameModel(nn.Module):
    """Takes (N, T, V*C), and returns its features before its logits."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.head = nn.Linear(60, 12), nn.Linear(16 * 12, 8)

    def forward(self, x):
        features = self.embedding(x).tanh().flatten(1)
        return features, self.head(features)


def flatten_frames(x):
    """Convert (N, C, T, V, 1) to (N, T, V*C)."""
    return x[..., 0].permute(0, 2, 3, 1).flatten(2)


def train_frame_model(train):
    module, x = FrameModel(), flatten_frames(train.x)
    optimizer = torch.optim.Adam(module.parameters(), 1e-2)
    for _ in range(100):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(x)[1], train.y).backward()
        optimizer.step()
    return module.eval()
