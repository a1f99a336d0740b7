"""Skeleton networks, each with its `NetworkSpec`. Built-in layers use the layout (batch, time, joint, channel)."""
