"""Presents large training images as a dataset of tiles, which trains like any other. Does not import torch."""

import hashlib
import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import simplejpeg
from filelock import FileLock
from numpy.typing import NDArray

from detector import storage
from detector.data.dataset import IMAGE_COLUMNS, SPLITS, Dataset
from detector.data.files.caching import lock_cache_entry
from detector.data.images import Image, open_decoded_image
from detector.data.inputs.tile_layout import Tile, list_tiles
from detector.data.preprocess import Pixels, count_halvings, halve_image

CACHE_VERSION = 1
MAX_CACHE_BYTES = 50 * 2**30
MAX_EMPTY_FRACTION = 0.15  # of all tiles
# Tiles are stored at up to this multiple of the input size, because augmentation enlarges them.
MAX_STORED_SCALE = 1.5


class _SourceImage(NamedTuple):
    path: Path
    tile_indices: range


@dataclass(kw_only=True)
class TiledDataset(Dataset):
    """The training tiles, followed by the unchanged held-out images. A tile's file is written on first access."""

    source_indices: NDArray[np.intp]  # (N,) indices into the original dataset
    regions: NDArray[np.int32]  # (N, 4) x1, y1, x2, y2 in source pixels, which may exceed a small source image
    source_images: dict[int, _SourceImage]  # by index in the original dataset, for training images only

    def path(self, image: int) -> Path:
        path = super().path(image)
        source = self.source_images.get(int(self.source_indices[image]))
        if source and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.parent / ".lock"):
                self._write_tiles(source)
        return path

    def _write_tiles(self, source: _SourceImage) -> None:
        """Write all missing tiles of one image, so that it is decoded only once."""
        missing = [index for index in source.tile_indices if not Path(self.files[index]).exists()]
        if not missing:
            return
        scale = float((self.sizes[missing, 0] / (self.regions[missing, 2] - self.regions[missing, 0])).max())
        with open_decoded_image(
            source.path, min_scale=scale, white_level=self.white_level, black_level=self.black_level
        ) as image:
            for index in missing:
                pixels = _crop_region(image, self.regions[index], self.sizes[index])
                storage.write_atomically(Path(self.files[index]), simplejpeg.encode_jpeg(pixels, quality=95))


def _crop_region(image: Image, region: NDArray[np.int32], output_size: NDArray[np.int32]) -> Pixels:
    """Resample `region`, given in full-size pixels, to `output_size` (width, height). Outside the image it is black."""
    start = region[:2] / image.reduction_factor
    end = region[2:] / image.reduction_factor
    left, top = start.astype(int)
    right, bottom = np.ceil(end).astype(int)
    crop = image.pixels[top:bottom, left:right]
    crop_size = (crop.shape[1], crop.shape[0])
    width, height = (np.array(crop_size) * output_size / (end - start)).round().clip(min=1).astype(int).tolist()
    reduction = 2 ** count_halvings(crop_size, (width, height))
    step = (end - start) / output_size / reduction
    x, y = (start - (left, top)) / reduction + step / 2 - 0.5  # OpenCV's origin is the centre of the first pixel.
    matrix = np.array([[step[0], 0, x], [0, step[1], y]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(halve_image(crop, (width, height)), matrix, output_size.tolist(), flags=flags))


def build_tiled_dataset(dataset: Dataset, tile_size: int, image_size: int) -> TiledDataset:
    """Replace each training image by tiles of `tile_size` source pixels, for an input size of `image_size`.

    No image is opened.
    """
    tiles_by_image = _limit_empty_tiles(
        {index: list_tiles(dataset, index, tile_size, image_size) for index in dataset.indices("train").tolist()}
    )
    held_out_indices = np.flatnonzero((dataset.splits != SPLITS.index("train")) & dataset.labelled)
    held_out = dataset.subset(held_out_indices)
    cache_key = (CACHE_VERSION, str(dataset.root), tile_size, image_size, dataset.white_level, dataset.black_level)
    with lock_cache_entry("tiles", cache_key, MAX_CACHE_BYTES) as cache_directory:
        cache_directory.mkdir(exist_ok=True)

    files: list[str] = []
    sizes = []
    boxes = []
    source_images = {}
    for index, image_tiles in tiles_by_image.items():
        identity = repr(
            (dataset.files[index], dataset.stamps[index].tolist(), dataset.image_signatures[index].tobytes())
        )
        image_directory = cache_directory / hashlib.sha256(identity.encode()).hexdigest()[:24]
        source_images[index] = _SourceImage(dataset.path(index), range(len(files), len(files) + len(image_tiles)))
        for tile in image_tiles:
            region_size = np.subtract(tile.region[2:], tile.region[:2])
            scale = min(1, MAX_STORED_SCALE * image_size / region_size.max())
            stored_size = np.maximum(np.rint(region_size * scale), 1)
            files.append(f"{image_directory}/{'-'.join(map(str, tile.region))}.jpg")
            sizes.append(stored_size)
            boxes.append(tile.annotations.boxes * np.tile(stored_size / region_size, 2))

    tiles = [tile for image_tiles in tiles_by_image.values() for tile in image_tiles]
    tile_sources = np.repeat(list(tiles_by_image), [len(image_tiles) for image_tiles in tiles_by_image.values()])
    source_indices = np.concatenate([tile_sources, held_out_indices]).astype(np.intp)
    tile_boxes = np.vstack([*boxes, np.empty((0, 4))])
    tile_columns: dict[str, Any] = {
        "files": files + held_out.files,
        "sizes": np.vstack([*sizes, held_out.sizes]).astype(np.int32),
        "offsets": np.cumsum([0, *map(len, boxes), *np.diff(held_out.offsets)]),
        "boxes": np.vstack([tile_boxes, held_out.boxes]).astype(np.float32),
        "labels": np.concatenate([*(tile.annotations.labels for tile in tiles), held_out.labels]),
        "flags": np.concatenate([*(tile.annotations.flags for tile in tiles), held_out.flags]),
        "areas": np.concatenate([(tile_boxes[:, 2:] - tile_boxes[:, :2]).prod(axis=1), held_out.areas]),
        "image_ids": [*range(1, len(tiles) + 1), *held_out.image_ids],
    }
    columns = {field.name: getattr(held_out, field.name) for field in fields(Dataset)} | tile_columns
    columns |= {name: getattr(dataset, name)[source_indices] for name in IMAGE_COLUMNS if name not in tile_columns}
    regions = np.vstack([*(tile.region for tile in tiles), np.hstack([0 * held_out.sizes, held_out.sizes])])
    return TiledDataset(
        **columns, source_indices=source_indices, regions=regions.astype(np.int32), source_images=source_images
    )


def _limit_empty_tiles(tiles_by_image: dict[int, list[Tile]]) -> dict[int, list[Tile]]:
    """Drop empty tiles at random down to `MAX_EMPTY_FRACTION`. In a survey image they can be the majority."""
    empty = [(index, tile.region) for index, tiles in tiles_by_image.items() for tile in tiles if tile.is_empty]
    occupied_count = sum(map(len, tiles_by_image.values())) - len(empty)
    kept_count = math.ceil(occupied_count * MAX_EMPTY_FRACTION / (1 - MAX_EMPTY_FRACTION))
    dropped = {empty[position] for position in np.random.default_rng(0).permutation(len(empty))[kept_count:]}
    return {
        index: [tile for tile in tiles if (index, tile.region) not in dropped]
        for index, tiles in tiles_by_image.items()
    }
