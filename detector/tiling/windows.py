"""The network's inputs for one image: the full image, or overlapping windows at a given scale.

A tile is the length of original pixels that is resized to the model's `image_size`. A window is one network input,
which covers one tile or several.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from detector.data.images import Image
from detector.data.limits import MAX_PIXELS
from detector.data.preprocess import Pixels, halve_image, resize, round_up_to_stride
from detector.errors import InputError

Box = tuple[float, float, float, float]

MIN_TILE = 32
MAX_TILE = 100_000
# The overlap between neighbouring windows, as a fraction of the tile length.
OVERLAP = 0.2
# The ratio of tile lengths between pyramid levels. A level adds the objects longer than half the previous level's tile.
PYRAMID_FACTOR = 4
# A convolutional network can take several tiles in one window, which saves the overlap between them.
MAX_WINDOW_SIZE = 1024
# A pyramid level with more pixels is resized window by window, so that a large image is not in memory twice.
MAX_LEVEL_PIXELS = 32 << 20
# When windows are joined, a cropped box ranks as if its score were multiplied by this factor, and a box only extends
# another if it has this fraction of its score. Windows are therefore thresholded at this fraction of `min_score`, so
# that raising `min_score` only removes detections.
TILED_SCORE_FACTOR = 0.5
UNBOUNDED = (-math.inf, -math.inf, math.inf, math.inf)


class Window(NamedTuple):
    """One network input. Boxes and lengths are in pixels of the original image."""

    shape: tuple[int, int]  # height and width of the canvas
    scale: tuple[float, float]  # x and y factors from the original image to the canvas
    box: Box
    read_pixels: Callable[[], Pixels] | None = None  # returns (h, w, 3) pixels at the network's scale
    core: Box = UNBOUNDED  # an object whose centre is outside belongs to a neighbouring window
    interior: Box = UNBOUNDED  # an object that extends outside is cropped by the window's edge
    min_object_size: float = 0  # shorter objects belong to a finer pyramid level
    tile_count: float = 1  # the area of the window, in tiles
    score_factor: float = 1  # NMS runs on this window at this fraction of the score threshold

    @property
    def canvas(self) -> Pixels:
        """Return the pixels, padded to `shape`. They are built on each access, to keep memory low."""
        if self.read_pixels is None:
            raise ValueError("this window has no pixels")
        pixels = self.read_pixels()
        if pixels.shape[:2] == self.shape:
            return np.ascontiguousarray(pixels)
        return np.pad(pixels, ((0, self.shape[0] - pixels.shape[0]), (0, self.shape[1] - pixels.shape[1]), (0, 0)))

    @property
    def size(self) -> tuple[float, float]:
        """Return the width and height of `box`."""
        return self.box[2] - self.box[0], self.box[3] - self.box[1]


class _Span(NamedTuple):
    """The extent of a window along one axis, in pixels of its pyramid level."""

    start: int
    end: int
    core: tuple[float, float]
    interior: tuple[float, float]


def build_tiled_windows(
    image: Image, image_size: int, tile: int, square: bool = False, wide: bool = False
) -> list[Window]:
    """Return windows in which `tile` original pixels become `image_size`, then coarser levels up to the full image.

    `square` pads each window to `image_size`. A window covers at most one tile unless `wide` is set.
    """
    if image.width * image.height * (image_size / tile) ** 2 > MAX_PIXELS:
        min_tile = math.ceil(image_size * math.sqrt(image.width * image.height / MAX_PIXELS))
        raise InputError(f"an image of {image.width} x {image.height} needs tiles of at least {min_tile} pixels")
    max_window_size = max(image_size, MAX_WINDOW_SIZE) if wide and not square else image_size
    longer_side = max(image.width, image.height)
    windows = []
    min_object_size = 0.0
    while True:
        width, height = (max(1, round(side * image_size / tile)) for side in (image.width, image.height))
        if width * height <= MAX_LEVEL_PIXELS:
            image = image._replace(pixels=resize(image.pixels, width, height))
        else:
            image = image._replace(pixels=halve_image(image.pixels, (width, height)))
        level = _split_level(image, width, height, image_size, max_window_size, square)
        windows += [window._replace(min_object_size=min_object_size) for window in level]
        if tile >= longer_side:
            break
        min_object_size = tile / 2
        tile = PYRAMID_FACTOR * tile if longer_side > 1.5 * PYRAMID_FACTOR * tile else longer_side
    return windows if len(windows) == 1 else [window._replace(score_factor=TILED_SCORE_FACTOR) for window in windows]


def _split_level(
    image: Image, width: int, height: int, image_size: int, max_window_size: int, square: bool
) -> Iterator[Window]:
    """Yield the windows of the pyramid level in which the image is `width` by `height`."""
    x_scale = width / image.width
    y_scale = height / image.height

    def map_to_original(x_range: tuple[float, float], y_range: tuple[float, float]) -> Box:
        return x_range[0] / x_scale, y_range[0] / y_scale, x_range[1] / x_scale, y_range[1] / y_scale

    rows, columns = (list(_split_axis(length, max_window_size, OVERLAP * image_size)) for length in (height, width))
    for row, column in itertools.product(rows, columns):
        shape = (
            (image_size, image_size)
            if square
            else (round_up_to_stride(row.end - row.start), round_up_to_stride(column.end - column.start))
        )
        yield Window(
            shape=shape,
            scale=(x_scale, y_scale),
            box=map_to_original(column[:2], row[:2]),
            read_pixels=functools.partial(_crop_level, image.pixels, width, height, row, column),
            core=map_to_original(column.core, row.core),
            interior=map_to_original(column.interior, row.interior),
            tile_count=max(1, shape[0] * shape[1] / image_size**2),
        )


def _split_axis(length: int, max_span: int, overlap: float) -> Iterator[_Span]:
    """Yield the fewest, and then the shortest, equal spans that cover `length` with at least this `overlap`."""
    span_count = 1 if length <= max_span else math.ceil((length - overlap) / (max_span - overlap))
    span = min(length, max_span, round_up_to_stride(math.ceil((length + (span_count - 1) * overlap) / span_count)))
    starts = np.linspace(0, length - span, span_count).round().astype(int).tolist()
    seams = [(previous + span + following) / 2 for previous, following in itertools.pairwise(starts)]
    # Cores overlap by this margin, because two windows never predict exactly the same centre for an object.
    margin = overlap / 8
    for start, (low_seam, high_seam) in zip(starts, itertools.pairwise([-math.inf, *seams, math.inf]), strict=True):
        end = start + span
        interior = (start + margin if start else -math.inf, end - margin if end < length else math.inf)
        yield _Span(start, end, (low_seam - margin, high_seam + margin), interior)


def _crop_level(pixels: Pixels, width: int, height: int, row: _Span, column: _Span) -> Pixels:
    """Return a region of `pixels` as resized to `width` by `height`, without resizing the remainder."""
    if pixels.shape[:2] == (height, width):
        return pixels[row.start : row.end, column.start : column.end]
    x_step = pixels.shape[1] / width
    y_step = pixels.shape[0] / height
    # The source position of the first pixel centre, by the convention of cv2.resize.
    x = (column.start + 0.5) * x_step - 0.5
    y = (row.start + 0.5) * y_step - 0.5
    left = max(0, math.floor(x))
    top = max(0, math.floor(y))
    region = pixels[top : math.ceil(row.end * y_step) + 1, left : math.ceil(column.end * x_step) + 1]
    transform = np.array([[x_step, 0, x - left], [0, y_step, y - top]])
    size = (column.end - column.start, row.end - row.start)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(region, transform, size, flags=flags, borderMode=cv2.BORDER_REPLICATE))
