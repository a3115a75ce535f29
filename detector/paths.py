"""The locations of immlab's home and cache directories."""

import os
from pathlib import Path

import platformdirs


def get_home_directory() -> Path:
    return Path(os.environ.get("IMMLAB_HOME") or platformdirs.user_data_dir("immlab")).expanduser().absolute()


def get_cache_directory(name: str) -> Path:
    """Return the cache subdirectory `name`, creating it if needed. All runs share it, and its files are disposable."""
    directory = Path(os.environ.get("IMMLAB_CACHE") or get_home_directory() / "cache").expanduser() / name
    directory.mkdir(parents=True, exist_ok=True)
    return directory
