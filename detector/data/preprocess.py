"""Resizes and pads an image into the network's input. Does not import torch."""

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

COARSEST_STRIDE = 32


def compute_resized_size(width: int, height: int, image_size: int) -> tuple[int, int]:
    """Return the width and height after resizing the longer side to `image_size`."""
    scale = image_size / max(width, height)
    return max(1, round(width * scale)), max(1, round(height * scale))


def round_up_to_stride(length: int) -> int:
    """Round `length` up to a multiple of `COARSEST_STRIDE`."""
    return -(-length // COARSEST_STRIDE) * COARSEST_STRIDE


def count_halvings(size: tuple[int, int], min_size: tuple[int, int]) -> int:
    """Return how often `size` (width, height) can be halved without falling below `min_size`."""
    return max(min(size[0] // min_size[0], size[1] // min_size[1]).bit_length() - 1, 0)


def halve_image(pixels: Pixels, min_size: tuple[int, int]) -> Pixels:
    """Average 2 x 2 blocks while the size stays at least `min_size` (width, height), dropping odd rows and columns."""
    for _ in range(count_halvings((pixels.shape[1], pixels.shape[0]), min_size)):
        cropped = pixels[: pixels.shape[0] // 2 * 2, : pixels.shape[1] // 2 * 2]
        pixels = np.asarray(cv2.resize(cropped, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return pixels


def resize(pixels: Pixels, width: int, height: int) -> Pixels:
    # Bilinear sampling skips pixels beyond a factor of two; halving by area first is the fastest way to avoid aliasing.
    return np.asarray(cv2.resize(halve_image(pixels, (width, height)), (width, height), interpolation=cv2.INTER_LINEAR))


def resize_and_pad(
    pixels: Pixels, image_size: int, square: bool = False, original: tuple[int, int] | None = None
) -> tuple[Pixels, tuple[float, float]]:
    """Resize (H, W, 3) `pixels` and pad them with zeros right and below. Also return the x and y scale factors.

    `original` is the image's full width and height, if `pixels` were decoded at a reduced size.
    """
    width, height = original or (pixels.shape[1], pixels.shape[0])
    new_width, new_height = compute_resized_size(width, height, image_size)
    shape = (image_size, image_size) if square else (round_up_to_stride(new_height), round_up_to_stride(new_width))
    canvas = np.zeros((*shape, 3), np.uint8)
    canvas[:new_height, :new_width] = resize(pixels, new_width, new_height)
    return canvas, (new_width / width, new_height / height)
