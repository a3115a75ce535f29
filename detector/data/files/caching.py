"""Cached directories of images, which are created once and may be read by a run for days."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from detector import paths, storage

_IN_USE_SECONDS = 7 * 24 * 3600


@contextmanager
def lock_cache_entry(name: str, key: object, max_bytes: float) -> Iterator[Path]:
    """Lock and yield the path for `key` in the cache `name`. If it is new, evict unused entries above `max_bytes`."""
    cache = paths.get_cache_directory(name)
    entry = cache / hashlib.sha256(repr(key).encode()).hexdigest()[:24]
    with FileLock(cache / f".{entry.name}.lock"):
        if entry.exists():
            entry.touch()
        else:
            with suppress(FileNotFoundError):  # another process is evicting too
                recent_entries = {
                    path for path in cache.glob("[!.]*") if time.time() - path.stat().st_mtime < _IN_USE_SECONDS
                }
                storage.evict_cache_entries(cache, max_bytes, keep=recent_entries)
        yield entry
