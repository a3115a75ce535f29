"""Re-encodes an image with its EXIF rotation applied. Many loaders ignore that tag, and boxes are in upright pixels."""

import io
import struct
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from PIL.ExifTags import Base as Tag

from detector.data.images import ORIENTATION_TRANSFORMS, decode_image

# TIFF and HEIF are absent because their loaders apply the orientation themselves.
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"format": "JPEG", "quality": 95, "subsampling": 0},
    "MPO": {"format": "JPEG", "quality": 95, "subsampling": 0},
    "WEBP": {"format": "WEBP", "lossless": True},
    "AVIF": {"format": "AVIF", "quality": 95},
}
_PROBE_SIDE = 64  # px; only the orientation of this decode is used


def encode_upright(path: Path) -> bytes | None:
    """Return the image at `path` in its own format, upright and without EXIF data, or None if it is not rotated."""
    if not _has_orientation_tag(path) or (orientation := decode_image(path, min_side=_PROBE_SIDE).orientation) == 1:
        return None
    swap, mirror, flip = ORIENTATION_TRANSFORMS[orientation]
    with PIL.Image.open(path) as image:
        if image.format == "PNG":
            import imagecodecs  # Pillow drops the low byte of 16-bit colour

            pixels = imagecodecs.png_decode(path.read_bytes())
            pixels = (pixels.swapaxes(0, 1) if swap else pixels)[:: -1 if flip else 1, :: -1 if mirror else 1]
            return bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))
        upright_image: PIL.Image.Image = image
        if swap:
            upright_image = upright_image.transpose(PIL.Image.Transpose.TRANSPOSE)
        if mirror:
            upright_image = upright_image.transpose(PIL.Image.Transpose.FLIP_LEFT_RIGHT)
        if flip:
            upright_image = upright_image.transpose(PIL.Image.Transpose.FLIP_TOP_BOTTOM)
        stream = io.BytesIO()
        options = _SAVE_OPTIONS[str(image.format)]
        upright_image.save(stream, exif=b"", xmp=b"", icc_profile=image.info.get("icc_profile"), **options)
    return stream.getvalue()


def _has_orientation_tag(path: Path) -> bool:
    """Check the header alone, so that the usual image is copied without being decoded."""
    try:
        with PIL.Image.open(path, formats=("JPEG", "PNG", "WEBP", "AVIF")) as image:
            # PngImageFile.getexif would decode the pixels, to look for metadata after them.
            return PIL.Image.Image.getexif(image).get(Tag.Orientation, 1) != 1
    except OSError, ValueError, SyntaxError, TypeError, struct.error:
        return False  # another format, or damaged metadata, which the decoder ignores too
