"""Conversion of the sample values in an image file to 8-bit RGB."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Bands = NDArray[Any]  # (height, width, band_count), of any numeric dtype

_STRIP_PIXEL_COUNT = 2**20
_DEFECTIVE_PIXEL_FRACTION = 1e-5  # the fraction of a sensor's pixels that may be stuck at an extreme value
_SENSOR_MAXIMA = (1, 255, 1023, 4095, 16383, 65535)
_SINGLE_IMAGE_MAXIMA = (1, 255, 4095, 65535)  # coarser, so that images decoded separately seldom differ in scale
# The maxima are a factor of 4 apart, so only values with a large offset span less than this fraction of theirs.
_MIN_RANGE_FRACTION = 1 / 4


class Levels(NamedTuple):
    """The sample values that map to 0 and to 255 in images of more than 8 bits."""

    black: float
    white: float


class ValueRange(NamedTuple):
    """The lowest and highest sample values of an image, excluding defective pixels."""

    floor: float
    peak: float


def iterate_strips(width: int, height: int) -> Iterator[slice]:
    """Yield row ranges of about one megapixel, so that a large image is processed without a full-size temporary."""
    row_count = max(1, _STRIP_PIXEL_COUNT // width)
    return (slice(top, min(top + row_count, height)) for top in range(0, height, row_count))


def choose_levels(floor: float, peak: float, maxima: tuple[int, ...] = _SENSOR_MAXIMA) -> Levels:
    """Return the levels for sample values between `floor` and `peak`.

    They are the sensor's range, because cameras store 10, 12 or 14 bits in 16. Values that occupy a narrow band of
    that range, as those of radiometric thermal cameras do, are stretched from `floor` to `peak` instead.
    """
    sensor_maximum = _find_maximum(peak, _SENSOR_MAXIMA)
    span = peak - floor
    has_offset = floor < 0 or floor > span
    is_narrow = span < sensor_maximum * _MIN_RANGE_FRACTION or peak <= 0
    if span > 0 and has_offset and is_narrow:
        return Levels(float(floor), float(peak))
    return Levels(0.0, _find_maximum(peak, maxima))


def _find_maximum(peak: float, maxima: tuple[int, ...]) -> float:
    return float(next((maximum for maximum in maxima if peak <= maximum), peak))


def convert_to_rgb(
    bands: Bands, levels: Levels | None, *, has_alpha: bool
) -> tuple[NDArray[np.uint8], ValueRange | None]:
    """Return (height, width, 3) pixels, and the value range if `bands` has more than 8 bits.

    `bands` is overwritten where that saves memory. Without `levels`, the image's own value range sets them.
    If `has_alpha`, the last band is opacity. Of the other bands, the first three are RGB, or else the first is grey.
    """
    height, width, band_count = bands.shape
    if bands.dtype == np.uint8 and band_count == 3:
        return bands, None
    colour_bands = bands[..., : 3 if band_count - has_alpha >= 3 else 1]
    value_range = None if bands.dtype == np.uint8 else _measure_value_range(colour_bands)
    if value_range is None:
        levels = Levels(0, 255)
    elif levels is None:
        levels = choose_levels(*value_range, _SINGLE_IMAGE_MAXIMA)
    if bands.flags.c_contiguous and bands.flags.writeable and band_count * bands.itemsize >= 3:
        pixels = np.ndarray((height, width, 3), np.uint8, bands.data)
    else:
        pixels = np.empty((height, width, 3), np.uint8)
    gain = np.float32(255 / (levels.white - levels.black))
    for rows in iterate_strips(width, height):
        values = ((_to_finite(colour_bands[rows]) - np.float32(levels.black)) * gain).clip(0, 255)
        if has_alpha:
            opacity = (_to_finite(bands[rows, :, -1:]) / get_opaque_value(bands)).clip(0, 1)
            values = 255 - (255 - values) * opacity
        pixels[rows] = np.rint(values)
    return pixels, value_range


def get_opaque_value(bands: Bands) -> int:
    return 1 if bands.dtype.kind == "f" else int(np.iinfo(bands.dtype).max)


def _to_finite(values: Bands) -> NDArray[np.float32]:
    return np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)


def _measure_value_range(colour_bands: Bands) -> ValueRange:
    """Ignore a few pixels at each end, so that hot and dead pixels do not reduce the contrast of all others."""
    height, width = colour_bands.shape[:2]
    outlier_count = min(2 + int(height * width * _DEFECTIVE_PIXEL_FRACTION), height * width)
    highest = np.empty(0, np.float32)
    lowest = np.empty(0, np.float32)
    for rows in iterate_strips(width, height):
        values = colour_bands[rows].astype(np.float32)
        values = values[np.isfinite(values).all(axis=2)]
        highest = _select_largest(np.append(highest, values.max(axis=1)), outlier_count)
        lowest = -_select_largest(-np.append(lowest, values.min(axis=1)), outlier_count)
    if not len(highest):
        return ValueRange(0.0, 0.0)
    peak = float(highest.min())
    floor = min(float(lowest.max()), peak)
    if colour_bands.dtype.kind != "f" and peak < 255:
        return ValueRange(0.0, 255.0)  # 8-bit values in a wider integer type
    return ValueRange(floor, peak)


def _select_largest(values: NDArray[np.float32], count: int) -> NDArray[np.float32]:
    return values if len(values) <= count else np.partition(values, -count)[-count:]
