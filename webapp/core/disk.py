"""Disk space: background deletion, and a reserve file whose removal lets a full database record a failure."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from django.conf import settings

RESERVE_BYTES = 8 << 20
FULL_THRESHOLD_BYTES = 1 << 20  # With this much free space or less, the disk counts as full.

_delete_executor = ThreadPoolExecutor(1, "cleaner")


def discard(directory: Path) -> None:
    """Rename `directory` at once, and delete its files, which may be a million, in the background."""
    with suppress(OSError):
        directory = directory.rename(directory.with_suffix(".deleted"))
    _delete_executor.submit(shutil.rmtree, directory, ignore_errors=True)


def finish_discarding() -> None:
    """Delete the directories that a killed process had renamed but not yet deleted."""
    for directory in settings.HOME.glob("*/*.deleted"):
        discard(directory)


def has_free_space(byte_count: int) -> bool:
    """Return whether writing `byte_count` bytes leaves more than `RESERVE_BYTES` for the database and checkpoints."""
    return _get_free_bytes() - byte_count > RESERVE_BYTES


def ensure_reserve_file() -> None:
    if not _get_reserve_file().exists() and _get_free_bytes() > 8 * RESERVE_BYTES:
        with suppress(OSError):
            _get_reserve_file().write_bytes(bytes(RESERVE_BYTES))


def release_reserve_if_full() -> bool:
    """Delete the reserve file if the disk is full, and return whether it was."""
    if _get_free_bytes() > FULL_THRESHOLD_BYTES:
        return False
    _get_reserve_file().unlink(missing_ok=True)
    return True


def _get_free_bytes() -> int:
    return shutil.disk_usage(settings.HOME).free


def _get_reserve_file() -> Path:
    return Path(settings.HOME, "tmp", "reserve")
