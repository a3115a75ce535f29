"""TIFF files that hold plain sample values, as microscopes, survey cameras and raw converters write them."""

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPage

from detector.data.colours import Bands, get_opaque_value


def has_raw_bands(page: TiffPage) -> bool:
    """Return False for palette, CMYK and other colour spaces, which Pillow converts."""
    return page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) and np.min(page.bitspersample) >= 8


def read_bands(page: TiffPage) -> tuple[Bands, bool]:
    """Return the (height, width, band_count) values, and whether the last band is opacity."""
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # one plane per band, or one interleaved plane
    bands = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
    is_tagged_alpha = bool(page.extrasamples) and page.extrasamples[-1] != EXTRASAMPLE.UNSPECIFIED
    return bands, is_tagged_alpha and _is_opacity(bands)


def _is_opacity(bands: Bands) -> bool:
    """Writers tag any fourth band as alpha, infrared included. Real opacity is mostly 0 or the maximum."""
    sample = bands[:: 1 + len(bands) // 1024, :, -1]
    transparent_fraction = (sample == 0).mean()
    opaque_fraction = (sample == get_opaque_value(bands)).mean()
    if transparent_fraction == 0:
        return False
    return bool(transparent_fraction == 1 or opaque_fraction > (1 - transparent_fraction) / 2)
