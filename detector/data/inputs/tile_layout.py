"""Places the training tiles of one image, and clips the image's boxes to each tile."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detector.data.dataset import Annotations, Dataset, Flag

MIN_OVERLAP = 0.2  # between neighbouring tiles, as a fraction of the tile size
# A box with a smaller fraction of its area in a tile is ignored there: it is neither an object nor background.
MIN_VISIBLE_FRACTION = 0.4
LEVEL_SCALE = 3  # the ratio of tile sizes between one level and the next coarser one
# A box longer than this fraction of the tile size is rarely complete in any tile, so it needs a coarser level.
MAX_BOX_FRACTION = 0.6
MIN_COARSE_BOX_SIZE = 12  # in input pixels. A coarser level ignores smaller boxes, which the finer levels cover.


class Tile(NamedTuple):
    region: tuple[int, int, int, int]  # x1, y1, x2, y2 in image pixels
    annotations: Annotations  # in image pixels, relative to the region's top left corner

    @property
    def is_empty(self) -> bool:
        return not (self.annotations.flags == Flag.NORMAL).any()


def list_tiles(dataset: Dataset, image_index: int, tile_size: int, image_size: int) -> list[Tile]:
    """Return tiles of `tile_size` image pixels that cover the image, and larger tiles for boxes that exceed those.

    `image_size` is the network's input size, to which each tile is resized.
    """
    annotations = dataset.truth(image_index)
    width, height = dataset.sizes[image_index].tolist()
    longer_side = max(width, height)
    box_sizes = annotations.boxes[:, 2:] - annotations.boxes[:, :2]
    is_normal = annotations.flags == Flag.NORMAL
    tiles = _build_grid(annotations, width, height, tile_size)
    while tile_size < longer_side:
        is_large = (box_sizes.max(axis=1) > MAX_BOX_FRACTION * tile_size) & is_normal
        if not is_large.any():
            break
        tile_size *= LEVEL_SCALE
        if 1.5 * tile_size > longer_side:
            tile_size = longer_side
        is_too_small = ~is_large & (np.sqrt(box_sizes.prod(axis=1)) * image_size / tile_size < MIN_COARSE_BOX_SIZE)
        flags = np.where(is_too_small & is_normal, np.uint8(Flag.DIFFICULT), annotations.flags)
        tiles += _build_grid(annotations._replace(flags=flags), width, height, tile_size, required_boxes=is_large)
    return tiles


def _build_grid(
    annotations: Annotations, width: int, height: int, tile_size: int, required_boxes: NDArray[np.bool_] | None = None
) -> list[Tile]:
    """Return the tiles of one level. With the (n,) mask `required_boxes`, return only tiles that show such a box."""
    # The longer side of a tile is always `tile_size`, so that all tiles are resized by the same factor.
    tile_width = tile_size if width >= height else min(tile_size, width)
    tile_height = min(tile_size, height) if width >= height else tile_size
    lefts = _compute_offsets(width, tile_width)
    tops = _compute_offsets(height, tile_height)
    x1, y1, x2, y2 = annotations.boxes.T
    column_fractions = (np.minimum(x2, lefts[:, None] + tile_width) - np.maximum(x1, lefts[:, None])) / (x2 - x1)
    row_fractions = (np.minimum(y2, tops[:, None] + tile_height) - np.maximum(y1, tops[:, None])) / (y2 - y1)
    tiles = []
    for top, row_fraction in zip(tops.tolist(), row_fractions.clip(min=0), strict=True):
        for left, column_fraction in zip(lefts.tolist(), column_fractions.clip(min=0), strict=True):
            visible_fractions = row_fraction * column_fraction
            if required_boxes is None or (visible_fractions[required_boxes] >= MIN_VISIBLE_FRACTION).any():
                region = (left, top, left + tile_width, top + tile_height)
                tiles.append(_clip_to_region(annotations, region, visible_fractions))
    return tiles


def _compute_offsets(image_length: int, tile_length: int) -> NDArray[np.intp]:
    """Return evenly spaced tile offsets along one axis, from one edge of the image to the other."""
    max_offset = max(image_length - tile_length, 0)
    tile_count = 1 + math.ceil(max_offset / (tile_length * (1 - MIN_OVERLAP)))
    return np.linspace(0, max_offset, tile_count).round().astype(np.intp)


def _clip_to_region(
    annotations: Annotations, region: tuple[int, int, int, int], visible_fractions: NDArray[np.float64]
) -> Tile:
    """Build a tile. `visible_fractions` (n,) is the fraction of each box's area that lies in `region`."""
    rows = np.flatnonzero(visible_fractions > 0)
    top_left = region[:2] * 2
    bottom_right = region[2:] * 2
    boxes = (annotations.boxes[rows].clip(top_left, bottom_right) - top_left).astype(np.float32)
    flags = annotations.flags[rows]
    flags[(visible_fractions[rows] < MIN_VISIBLE_FRACTION) & (flags == Flag.NORMAL)] = Flag.DIFFICULT
    return Tile(region, Annotations(boxes, annotations.labels[rows], flags))
