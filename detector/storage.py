"""Atomic file replacement, and size-limited cache directories."""

import contextlib
import os
import shutil
import time
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path

# A temporary file that has not been modified for this long belongs to a killed process.
ABANDONED_SECONDS = 86_400


@contextlib.contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory. Rename it to `path` if the block succeeds, else delete it."""
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        remove(temporary_path)


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Replace `path` so that a reader sees the old or the new content, even after a power failure if `durable`."""
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def evict_cache_entries(directory: Path, max_bytes: float, keep: Collection[Path] = ()) -> int:
    """Delete least recently used entries until `directory` holds at most `max_bytes`, and return its size in bytes.

    An entry is a file or subdirectory, and its user updates its mtime. Entries in `keep` are never deleted. Hidden
    names are locks or temporary files, and are not counted.
    """
    for temporary_path in directory.glob(".*.partial*"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - temporary_path.stat().st_mtime > ABANDONED_SECONDS:
                remove(temporary_path)
    entries = []
    for entry in directory.glob("[!.]*"):
        with contextlib.suppress(FileNotFoundError):
            entries.append((entry.stat().st_mtime, entry, _measure_size(entry)))
    total_bytes = sum(size for *_, size in entries)
    for _, entry, size in sorted(entries):
        if total_bytes > max_bytes and entry not in keep:
            remove(entry)
            total_bytes -= size
    return total_bytes


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _measure_size(entry: Path) -> int:
    total = 0
    for file in entry.rglob("*") if entry.is_dir() else [entry]:
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_size
    return total
