"""The cache's location. Does not import PyTorch."""

import os
from pathlib import Path

import platformdirs

from feint.storage.locks import remove_orphans_periodically

CACHE_KINDS = ("data", "models", "heads", "fine-tuned", "fitting", "attacks", "ray")


def get_cache_root() -> Path:
    """Return the directory that `FEINT_CACHE` names, or else the user's cache directory for Feint."""
    return Path(os.environ.get("FEINT_CACHE") or platformdirs.user_cache_dir("feint")).absolute()


def get_cache_directory(kind: str) -> Path:
    """Return the cache directory of `kind`, after removing dead processes' temporary files from the whole cache."""
    root = get_cache_root()
    for known_kind in CACHE_KINDS:
        remove_orphans_periodically(root / known_kind)
    return root / kind
