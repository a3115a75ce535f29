"""A disk cache for the outputs of a frozen backbone, shared between processes. This module does not import torch."""

import contextlib
import hashlib
import os
import shutil
import threading
from pathlib import Path

from detector import paths
from detector.data.preprocess import Pixels
from detector.errors import InputError
from detector.storage import evict_cache_entries, write_atomically

DEFAULT_SIZE_LIMIT_GB = 20
MIN_FREE_DISK_BYTES = 2 << 30
# Fraction of the size limit that is reserved at a time. Other processes write to the same directory.
RESERVATION_FRACTION = 0.05


def compute_cache_key(canvas: Pixels) -> str:
    """Return a key that depends on the pixels alone, so that an entry survives file moves and label edits."""
    return f"{hashlib.sha256(canvas.data).hexdigest()[:32]}-{canvas.shape[1]}"


class FeatureCache:
    """Stores one file for each key, in one directory for each namespace.

    At the size limit, the directories of other namespaces are evicted. If that frees too little, writes are ignored.
    """

    def __init__(self, namespace: str) -> None:
        self.size_limit = _read_size_limit()
        self.directory: Path | None = None
        self._reserved_bytes = 0.0
        self._is_full = False
        self._reservation_lock = threading.Lock()
        with contextlib.suppress(OSError):
            self.directory = paths.get_cache_directory("features") / namespace
            os.utime(self.directory)

    def read(self, key: str) -> bytes | None:
        try:
            return (self.directory / key).read_bytes() if self.directory else None
        except OSError:
            return None

    def write(self, key: str, content: bytes) -> None:
        # The disk may be full, or another process may evict the directory. Neither is an error for the caller.
        with contextlib.suppress(OSError):
            if self.directory and self._reserve_bytes(self.directory, len(content)):
                self.directory.mkdir(exist_ok=True)
                write_atomically(self.directory / key, content, durable=False)

    def _reserve_bytes(self, directory: Path, byte_count: int) -> bool:
        with self._reservation_lock:
            if self._reserved_bytes < byte_count and not self._is_full:
                requested_bytes = max(byte_count, RESERVATION_FRACTION * self.size_limit)
                used_bytes = evict_cache_entries(directory.parent, self.size_limit - requested_bytes, [directory])
                free_disk_bytes = shutil.disk_usage(directory.parent).free - MIN_FREE_DISK_BYTES
                self._reserved_bytes = min(requested_bytes, self.size_limit - used_bytes, free_disk_bytes)
                self._is_full = self._reserved_bytes < byte_count
            self._reserved_bytes -= byte_count
            return not self._is_full


def _read_size_limit() -> float:
    """Return the size limit of the cache in bytes."""
    gigabytes = os.environ.get("IMMLAB_FEATURE_CACHE_GB") or DEFAULT_SIZE_LIMIT_GB
    try:
        return float(gigabytes) * 1e9
    except ValueError:
        raise InputError(f"IMMLAB_FEATURE_CACHE_GB must be a number of gigabytes, not {gigabytes!r}") from None
