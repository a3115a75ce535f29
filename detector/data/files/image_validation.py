"""Decodes every image once, so that a corrupt one is reported at import and not during training."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec

from detector import paths, storage
from detector.cpu import get_cpu_count
from detector.data import image_signatures
from detector.data.dataset import Progress
from detector.data.images import UnreadableImageError, open_decoded_image
from detector.data.preprocess import compute_resized_size, halve_image

VERSION = 5
_BATCH_SIZE = 32
_MAX_THREADS = 8
_CACHE_BYTES = 2**30
_DIGEST_SIDE = 40  # px; changing it changes every digest, and with them the generated splits
_SIGNATURE_SOURCE_SIDE = 1024


class ImageCheck(msgspec.Struct, array_like=True, gc=False):
    """The result of decoding one image file."""

    stamp: tuple[int, ...]  # the file's size, mtime and ctime, which invalidate the cached result
    width: int = 0
    height: int = 0
    orientation: int = 1
    digest: bytes = b""  # of the pixels, so it is equal for copies that differ only in metadata
    signature: bytes = b""
    peak: float | None = None
    floor: float | None = None
    error: str = ""


class ResultCache[Key, Value]:
    """A persistent cache of results for one dataset directory. Read and write errors only cause cache misses."""

    def __init__(self, root: Path, subject: str, schema: type[dict[Key, Value]]) -> None:
        self._name = f"{hashlib.sha256(os.fsencode(root)).hexdigest()[:32]}.{subject}.v{VERSION}"
        self.entries: dict[Key, Value] = {}
        with suppress(OSError, msgspec.DecodeError):
            self.entries = msgspec.msgpack.decode(
                (paths.get_cache_directory("checks") / self._name).read_bytes(), type=schema
            )

    def update(self, new_entries: dict[Key, Value]) -> None:
        self.entries |= new_entries
        with suppress(OSError):
            if new_entries:
                file = paths.get_cache_directory("checks") / self._name
                storage.write_atomically(file, msgspec.msgpack.encode(self.entries), durable=False)
                storage.evict_cache_entries(file.parent, _CACHE_BYTES, keep=[file])


def map_in_threads[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    description: str,
    progress: Progress,
    batch_size: int = _BATCH_SIZE,
) -> list[Result]:
    """Apply `function` to `items` in a thread pool, `batch_size` items per task. Results keep their order."""
    results: list[Result] = []
    pool = ThreadPoolExecutor(min(_MAX_THREADS, get_cpu_count()))
    try:
        for batch_results in pool.map(
            lambda start: list(map(function, items[start : start + batch_size])), range(0, len(items), batch_size)
        ):
            results += batch_results
            progress(description, len(results), len(items))
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def check_images(root: Path, files: list[str], progress: Progress) -> list[ImageCheck]:
    """Fully decode each of `files`, except those that are unchanged since they last passed."""
    cache = ResultCache(root, "images", dict[str, ImageCheck])
    cached_checks = cache.entries

    def check_file(file: str) -> ImageCheck:
        return _check_image(os.path.join(root, file), cached_checks.get(file))  # noqa: PTH118

    checks = map_in_threads(check_file, files, "Checking images", progress)
    cache.update(
        {file: check for file, check in zip(files, checks, strict=True) if check is not cached_checks.get(file)}
    )
    return checks


def _check_image(path: str, cached_check: ImageCheck | None) -> ImageCheck:
    try:
        file_status = os.stat(path)  # noqa: PTH116
    except OSError as error:
        return ImageCheck((), error=f"the file cannot be read ({error.strerror})")
    stamp = (file_status.st_size, file_status.st_mtime_ns, file_status.st_ctime_ns)
    if cached_check and cached_check.stamp == stamp and not cached_check.error:
        return cached_check
    try:
        with open_decoded_image(Path(path), min_side=_DIGEST_SIDE, rough=True) as image:
            hasher = hashlib.sha256(f"{image.width}x{image.height}".encode())
            hasher.update(image.pixels.data)
            digest = hasher.digest()[:16]
            reduced_pixels = halve_image(
                image.pixels, compute_resized_size(image.width, image.height, _SIGNATURE_SOURCE_SIDE)
            )
            signature = image_signatures.compute_signature(image._replace(pixels=reduced_pixels), digest)
    except UnreadableImageError as error:
        return ImageCheck(stamp, error=error.reason)
    return ImageCheck(stamp, image.width, image.height, image.orientation, digest, signature, image.peak, image.floor)
