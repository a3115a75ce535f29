"""Detects images that were replaced, moved or deleted after their labels were read."""

import os
from collections.abc import Iterable

from detector.data import image_signatures
from detector.data.dataset import Dataset, Progress, ignore_progress
from detector.data.files.image_validation import check_images

MISSING = "is missing"
REPLACED = "was replaced"


def find_changed_files(
    dataset: Dataset, images: Iterable[int] | None = None, progress: Progress = ignore_progress
) -> dict[int, str]:
    """Return MISSING or REPLACED for each of `images` (by default, all) whose pixels differ from those imported.

    A file is decoded only if its size or modification time differs. One that was only touched or copied is unchanged.
    """
    changed = {}
    modified_images = []
    for image in range(len(dataset)) if images is None else map(int, images):
        try:
            file_status = os.stat(os.path.join(dataset.root, dataset.files[image]))  # noqa: PTH116, PTH118
        except OSError:
            changed[image] = MISSING
            continue
        if [file_status.st_size, file_status.st_mtime_ns] != dataset.stamps[image].tolist():
            modified_images.append(image)
    if modified_images:
        checks = check_images(dataset.root, [dataset.files[image] for image in modified_images], progress)
        for image, check in zip(modified_images, checks, strict=True):
            stored_hash = dataset.image_signatures[image, image_signatures.HASH]
            # An index of version 1 has no hashes, only sizes.
            is_same = not stored_hash.any() or stored_hash.tobytes() == check.signature[image_signatures.HASH]
            if not is_same or [check.width, check.height] != dataset.sizes[image].tolist():
                changed[image] = REPLACED
    return dict(sorted(changed.items()))


def describe_changes(dataset: Dataset, changed: dict[int, str]) -> str:
    """Return a sentence that summarizes a result of `find_changed_files`."""
    if not dataset.root.is_dir():
        return f"The directory {dataset.root} has been moved or deleted since it was read."
    image, change = next(iter(changed.items()))
    remainder = f", and {len(changed) - 1:,} more changed too" if len(changed) > 1 else ""
    return f"Since the labels in {dataset.root} were read, {dataset.files[image]} {change}{remainder}."
