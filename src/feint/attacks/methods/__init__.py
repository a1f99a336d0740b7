"""One module for each per-sample attack."""
