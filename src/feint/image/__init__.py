"""The image domain. Images are (N, 3, height, width) tensors in [0, 1]."""
