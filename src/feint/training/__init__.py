"""The training loop, supervised training and data parallelism."""
