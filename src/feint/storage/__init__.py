"""Files on disk: atomic writes, the cache, stored artifacts and third-party checkpoints."""
