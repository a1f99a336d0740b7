"""One reader for each skeleton format. None imports PyTorch at module level, so that workers start quickly."""
