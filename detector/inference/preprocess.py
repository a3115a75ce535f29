"""The first stage of inference: from an image source to the network's inputs. This module does not import torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image

from detector.data.images import Image, UnreadableImageError, from_pillow, open_decoded_image
from detector.data.preprocess import Pixels, compute_resized_size, resize_and_pad, round_up_to_stride
from detector.errors import ErrorCode, InputError
from detector.model_card import ModelCard
from detector.specs import NetworkSpec
from detector.tiling.windows import Window, build_tiled_windows

Source = str | os.PathLike[str] | bytes | Pixels | PIL.Image.Image | Image


class PreprocessedImage(NamedTuple):
    """The windows of an image that is `width` by `height` pixels. `tile` is 0 if the image is not tiled."""

    name: str | None
    windows: list[Window]
    width: int
    height: int
    tile: int

    @property
    def canvas_pixel_count(self) -> int:
        return sum(window.shape[0] * window.shape[1] for window in self.windows)


def describe_full_window(width: int, height: int, spec: NetworkSpec) -> Window:
    """Return the geometry of the one window of an untiled image, without pixels."""
    resized_width, resized_height = compute_resized_size(width, height, spec.image_size)
    shape = (
        (spec.image_size, spec.image_size)
        if spec.square
        else (round_up_to_stride(resized_height), round_up_to_stride(resized_width))
    )
    return Window(shape, (resized_width / width, resized_height / height), (0, 0, width, height))


def split_into_windows(image: Image, spec: NetworkSpec, tile: int) -> list[Window]:
    """Return the network's inputs for a decoded image: overlapping windows, or one window if `tile` is 0."""
    if tile:
        return build_tiled_windows(image, spec.image_size, tile, spec.square, wide=not spec.patches)
    canvas, _ = resize_and_pad(image.pixels, spec.image_size, spec.square, (image.width, image.height))
    return [describe_full_window(image.width, image.height, spec)._replace(read_pixels=lambda: canvas)]


@contextmanager
def preprocess_source(
    source: Source, card: ModelCard, tile: int, name: str | None = None
) -> Iterator[PreprocessedImage]:
    """Decode `source` and split it into windows. The image counts towards the decoder's memory limit in the block."""
    name = name or (os.fspath(source) if isinstance(source, str | os.PathLike) else None)
    min_side = None if tile else card.image_size
    min_scale = card.image_size / tile if tile else None
    with open_source(source, card, name, min_side, min_scale) as image:
        # A model that was trained on full images gains nothing from a tile that is larger than the image.
        if card.tile or tile < max(image.width, image.height):
            try:
                windows = split_into_windows(image, card.network, tile)
            except InputError as error:
                raise InputError(f"{name or 'tile'}: {error}") from None
            yield PreprocessedImage(name, windows, image.width, image.height, tile)
            return
    with preprocess_source(source, card, 0, name) as untiled_image:
        yield untiled_image


@contextmanager
def open_source(
    source: Source,
    card: ModelCard,
    name: str | None = None,
    min_side: int | None = None,
    min_scale: float | None = None,
) -> Iterator[Image]:
    """Decode `source` with the model's black and white levels. The other parameters are those of `decode_image`."""
    if not isinstance(source, str | os.PathLike | bytes):
        yield _convert_in_memory_source(source, card)
        return
    file = source if isinstance(source, bytes) else Path(source).expanduser()
    try:
        with open_decoded_image(
            file,
            min_side=min_side,
            min_scale=min_scale,
            white_level=card.white_level,
            black_level=card.black_level,
            name=name,
        ) as image:
            yield image
    except UnreadableImageError as error:
        from detector.video.reader import is_video  # PyAV is slow to import

        if is_video(file):
            raise UnreadableImageError(error.name, "a video, not an image", ErrorCode.VIDEO_NOT_IMAGE) from None
        raise


def _convert_in_memory_source(source: object, card: ModelCard) -> Image:
    if isinstance(source, Image):
        return source
    if isinstance(source, PIL.Image.Image):
        if not source.width * source.height:
            raise InputError("the PIL image has no pixels")
        return from_pillow(source, white_level=card.white_level, black_level=card.black_level)
    if not isinstance(source, np.ndarray):
        raise InputError(
            f"source: must be a path, a file's bytes, a PIL image or a NumPy array, not a {type(source).__name__}"
        )
    pixels = np.dstack([source] * 3) if source.ndim == 2 else source
    if pixels.dtype != np.uint8 or not pixels.size or pixels.shape[2:] != (3,):
        raise InputError(f"an image array must be uint8 RGB, height x width x 3, not {source.dtype} as {source.shape}")
    return Image(pixels, pixels.shape[1], pixels.shape[0])
