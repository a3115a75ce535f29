"""Builds large labelled images: montages of a dataset's images, side by side at their original size."""

from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from detector.data.dataset import Dataset, Flag
from detector.data.images import encode_jpeg

GRID_SIZE = 4
IMAGES_PER_MONTAGE = GRID_SIZE**2


def write_montages(dataset: Dataset, output_directory: Path, max_montages: int | None = None) -> Path:
    """Write each split in COCO format, as at most `max_montages` montages of GRID_SIZE x GRID_SIZE images."""
    for split in dataset.count_images_per_split():
        shuffled_indices = np.random.default_rng(0).permutation(dataset.indices(split))
        (output_directory / split).mkdir(parents=True)
        images: list[dict[str, object]] = []
        annotations: list[dict[str, object]] = []
        for image_id, start in enumerate(range(0, len(shuffled_indices), IMAGES_PER_MONTAGE)[:max_montages], 1):
            image_indices = shuffled_indices[start : start + IMAGES_PER_MONTAGE]
            pixels, offsets = build_montage(dataset, image_indices)
            (output_directory / split / f"{image_id}.jpg").write_bytes(encode_jpeg(pixels, quality=92))
            images.append({"id": image_id, "file_name": f"{image_id}.jpg"})
            for image_index, offset in zip(image_indices, offsets, strict=True):
                for box, label, flag in zip(*dataset.truth(image_index), strict=True):
                    bbox = [*(box[:2] + offset).tolist(), *(box[2:] - box[:2]).tolist()]
                    fields = {"category_id": int(label) + 1, "bbox": bbox, "iscrowd": int(flag != Flag.NORMAL)}
                    annotations.append({"id": len(annotations) + 1, "image_id": image_id, **fields})
        categories = [{"id": category_id, "name": name} for category_id, name in enumerate(dataset.classes, 1)]
        document = {"images": images, "annotations": annotations, "categories": categories}
        (output_directory / split / "_annotations.coco.json").write_bytes(msgspec.json.encode(document))
    return output_directory


def build_montage(dataset: Dataset, image_indices: NDArray[np.intp]) -> tuple[NDArray[np.uint8], list[tuple[int, int]]]:
    """Return the montage's (H, W, 3) pixels, padded with grey, and the (x, y) offset of each image in pixels."""
    width, height = dataset.sizes[image_indices].max(axis=0).tolist()
    pixels = np.full((GRID_SIZE * height, GRID_SIZE * width, 3), 114, np.uint8)
    offsets = [(cell % GRID_SIZE * width, cell // GRID_SIZE * height) for cell in range(len(image_indices))]
    for image_index, (x, y) in zip(image_indices, offsets, strict=True):
        image = dataset.decode(image_index)
        pixels[y : y + image.height, x : x + image.width] = image.pixels
    return pixels, offsets
