"""The one image decoder. Training, previews and detection all read image files through it."""

import io
import logging
import math
import os
import struct
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
import PIL.Image
import pillow_heif
import simplejpeg
from numpy.typing import NDArray
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

from detector.data.colours import Bands, Levels, convert_to_rgb, iterate_strips
from detector.data.limits import MAX_DECODED_BYTES, MAX_IMAGE_BYTES, MAX_PIXELS
from detector.data.preprocess import Pixels, compute_resized_size, count_halvings, halve_image, resize
from detector.errors import ErrorCode, InputError

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".heic", ".heif", ".avif", ".gif"}
)
# Pillow supports many more formats, some of which start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "HEIF", "AVIF", "GIF")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_END_MARKER = b"\xff\xd9"
_PNG_BIT_DEPTH_OFFSET = 24
_LARGE_PIXEL_COUNT = 50_000_000
_EXIF_KEYS = ("exif", "Raw profile type exif")
_DECODER_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    TypeError,
    LookupError,
    ArithmeticError,
    struct.error,
    cv2.error,
)

# For each EXIF orientation: swap the axes, then mirror left-right, then mirror top-bottom.
ORIENTATION_TRANSFORMS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}

pillow_heif.register_heif_opener()
# Pillow's default limit is below the resolution of phone cameras. It warns above the limit and raises at twice it.
PIL.Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=PIL.Image.DecompressionBombWarning)
# These warnings are about invalid metadata, and name no file.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
for _library in ("tifffile", "imagecodecs"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)


class Image(NamedTuple):
    pixels: NDArray[np.uint8]  # (h, w, 3) upright RGB; smaller than width x height if min_side or min_scale allowed it
    width: int  # of the full-size upright image
    height: int
    orientation: int = 1  # the EXIF orientation that was applied
    # The highest and lowest sample values of a file with more than 8 bits.
    peak: float | None = None
    floor: float | None = None

    @property
    def reduction_factor(self) -> int:
        """The power of two by which `pixels` is smaller than the full-size image."""
        return int(2 ** round(math.log2(max(self.width, self.height) / max(self.pixels.shape[:2]))))


class UnreadableImageError(InputError):
    def __init__(self, name: str, reason: str, code: ErrorCode = ErrorCode.UNREADABLE_IMAGE) -> None:
        super().__init__(name, reason, code=code)
        self.name = name
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}."


class _RejectedFileError(Exception):
    """Its argument is the reason, without the file name."""


class _PixelSemaphore:
    """Blocks threads so that the images that are open at one time have at most MAX_PIXELS pixels in total."""

    def __init__(self) -> None:
        self._available_pixels = MAX_PIXELS
        self._condition = threading.Condition()

    @contextmanager
    def acquire(self, pixel_count: int) -> Iterator[None]:
        if pixel_count > MAX_PIXELS:
            raise PIL.Image.DecompressionBombError
        with self._condition:
            self._condition.wait_for(lambda: self._available_pixels >= pixel_count)
            self._available_pixels -= pixel_count
        try:
            yield
        finally:
            with self._condition:
                self._available_pixels += pixel_count
                self._condition.notify_all()


_PIXEL_SEMAPHORE = _PixelSemaphore()


class _DecodeOptions(NamedTuple):
    min_side: int | None = None
    min_scale: float | None = None
    levels: Levels | None = None
    rough: bool = False
    reserve_pixels: Callable[[int], None] = lambda pixel_count: None  # blocks until the semaphore has that many

    def compute_min_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the smallest width and height that the caller accepts."""
        longer_side = max(width, height)
        return compute_resized_size(width, height, self.min_side or max(1, round(longer_side * (self.min_scale or 1))))


def decode_image(
    source: Path | bytes,
    *,
    min_side: int | None = None,
    min_scale: float | None = None,
    black_level: float = 0.0,
    white_level: float | None = None,
    name: str | None = None,
) -> Image:
    """Decode an image by its content, whatever its extension. `name` identifies the file in error messages.

    min_side: the image is halved as often as `preprocess.resize` would halve it to reach this longer side.
    min_scale: the same, as a fraction of the full size.
    black_level, white_level: the sample values that map to 0 and 255 in a file with more than 8 bits. If `white_level`
        is None, both are chosen from the file's own values.
    """
    with open_decoded_image(
        source, min_side=min_side, min_scale=min_scale, black_level=black_level, white_level=white_level, name=name
    ) as image:
        return image


@contextmanager
def open_decoded_image(
    source: Path | bytes,
    *,
    min_side: int | None = None,
    min_scale: float | None = None,
    black_level: float = 0.0,
    white_level: float | None = None,
    name: str | None = None,
    rough: bool = False,
) -> Iterator[Image]:
    """Like `decode_image`, but hold the image's share of the pixel limit until the block ends.

    Decoding another image inside the block can deadlock.
    rough: reduce only a JPEG, and only by its decoder's fastest method, so the last row and column may be partial.
    """
    name = name or ("The image" if isinstance(source, bytes) else str(source))
    with ExitStack() as reservations:
        options = _DecodeOptions(
            min_side,
            min_scale,
            _make_levels(black_level, white_level),
            rough,
            lambda pixel_count: reservations.enter_context(_PIXEL_SEMAPHORE.acquire(pixel_count)),
        )
        with _open_source(source, name) as stream, _translate_errors(name):
            image = _decode(stream, None if isinstance(source, bytes) else source, options)
        yield image


def from_pillow(pillow_image: PIL.Image.Image, white_level: float | None = None, black_level: float = 0.0) -> Image:
    """Convert an open Pillow image in the same way as its file would be decoded."""
    with _translate_errors("The image"):
        return _convert_pillow_image(pillow_image, _DecodeOptions(levels=_make_levels(black_level, white_level)))


def encode_jpeg(pixels: NDArray[np.uint8], *, longer_side: int | None = None, quality: int = 85) -> bytes:
    """Encode RGB pixels as a JPEG file, reduced to `longer_side` if they are larger."""
    if longer_side and max(pixels.shape[:2]) > longer_side:
        pixels = resize(pixels, *compute_resized_size(pixels.shape[1], pixels.shape[0], longer_side))
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality=quality, colorsubsampling="420"))


def _make_levels(black_level: float, white_level: float | None) -> Levels | None:
    return None if white_level is None else Levels(black_level, white_level)


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except PIL.UnidentifiedImageError:
        raise UnreadableImageError(name, "not a readable JPEG, PNG, WebP, TIFF, BMP, HEIC, AVIF or GIF image") from None
    except PIL.Image.DecompressionBombError:
        raise UnreadableImageError(name, f"the image is larger than the limit of {MAX_PIXELS:,} pixels") from None
    except _RejectedFileError as error:
        raise UnreadableImageError(name, str(error)) from None
    except _DECODER_ERRORS as error:
        raise UnreadableImageError(name, f"the image is truncated or damaged ({str(error).strip()})") from None


def _open_source(source: Path | bytes, name: str) -> BinaryIO:
    """Return a seekable stream. A file is not read whole, since it can be as large as its pixels."""
    if isinstance(source, bytes):
        return io.BytesIO(source)
    try:
        if source.stat().st_size > MAX_IMAGE_BYTES:
            raise UnreadableImageError(name, f"the file is larger than the limit of {MAX_IMAGE_BYTES // 2**20} MB")
        return source.open("rb") if source.is_file() else io.BytesIO(source.read_bytes())
    except OSError as error:
        raise UnreadableImageError(name, f"the file cannot be read ({error.strerror})") from None


def _read_from_start(stream: BinaryIO, byte_count: int = -1) -> bytes:
    stream.seek(0)
    return stream.read(byte_count)


def _decode(stream: BinaryIO, path: Path | None, options: _DecodeOptions) -> Image:
    header = _read_from_start(stream, _PNG_BIT_DEPTH_OFFSET + 1)
    if not header:
        raise _RejectedFileError("the file is empty")
    if header.startswith(_TIFF_SIGNATURES) and (image := _decode_tiff(stream, options)):
        return image
    stream.seek(0)
    with PIL.Image.open(stream, formats=_FORMATS) as pillow_image:
        pixel_count = pillow_image.width * pillow_image.height
        options.reserve_pixels(pixel_count)
        if isinstance(pillow_image, TiffImageFile) and Tag.Orientation not in pillow_image.tag_v2:
            _discard_xmp_orientation(pillow_image)
        if pillow_image.format in ("JPEG", "MPO"):
            return _decode_jpeg(stream, pillow_image, options)
        # Pillow drops the low byte of 16-bit colour, and holds an image twice while converting it to an array.
        is_large = pixel_count > _LARGE_PIXEL_COUNT
        if pillow_image.format == "PNG" and (header[_PNG_BIT_DEPTH_OFFSET] > 8 or is_large):
            _check_decoded_size(pixel_count * len(pillow_image.getbands()) * (header[_PNG_BIT_DEPTH_OFFSET] // 8))
            can_stream = is_large and pillow_image.mode in ("RGB", "RGBA") and not isinstance(stream, io.BytesIO)
            bands = _stream_colour_png(path) if path and can_stream else _decode_png(stream)
            return _convert_bands(bands, bands.shape[2] in (2, 4), _read_orientation(pillow_image), options)
        return _convert_pillow_image(pillow_image, options)


def _discard_xmp_orientation(tiff_image: TiffImageFile) -> None:
    """Pillow applies a TIFF's XMP orientation to its size on opening, and to its pixels on loading."""
    tiff_image.getexif().pop(Tag.Orientation, None)
    tiff_image._size = (tiff_image.tag_v2[Tag.ImageWidth], tiff_image.tag_v2[Tag.ImageLength])


def _convert_pillow_image(pillow_image: PIL.Image.Image, options: _DecodeOptions) -> Image:
    # Pillow rotates a TIFF while loading it, so the orientation that remains to be applied is read afterwards.
    pillow_image.load()
    orientation = _read_orientation(pillow_image)
    if pillow_image.mode.startswith(("I", "F")):
        return _convert_bands(np.asarray(pillow_image)[..., None], False, orientation, options)
    return _orient_and_reduce(_read_rgb(pillow_image), pillow_image.size, orientation, options)


def _decode_jpeg(stream: BinaryIO, pillow_image: PIL.Image.Image, options: _DecodeOptions) -> Image:
    width, height = pillow_image.size
    orientation = _read_orientation(pillow_image)
    factor = _choose_jpeg_reduction(width, height, orientation, options)
    if pillow_image.mode != "CMYK":  # only Pillow detects which CMYK files are stored inverted
        # Some cameras write no end marker, and a second one is never read.
        data = _read_from_start(stream) + _JPEG_END_MARKER
        try:
            pixels = simplejpeg.decode_jpeg(data, min_width=-(-width // factor), min_height=-(-height // factor))
        except ValueError, KeyError:
            pass  # simplejpeg rejects any irregularity, even one that loses no pixels
        else:
            pixels = pixels if options.rough else pixels[: height // factor, : width // factor]
            return _orient_and_reduce(pixels, pillow_image.size, orientation, options)
    pixels = _read_rgb(pillow_image)
    if (pixels[-8:, -8:] == 128).all():  # libjpeg's fill value where the data ends early
        raise EOFError("its last part is missing")
    return _orient_and_reduce(pixels, pillow_image.size, orientation, options)


def _choose_jpeg_reduction(width: int, height: int, orientation: int, options: _DecodeOptions) -> int:
    """Return 1, 2, 4 or 8. The JPEG decoder averages blocks of that side as halving does, and much faster."""
    if options.rough and options.min_side:
        return next((factor for factor in (8, 4, 2) if max(width, height) >= factor * options.min_side), 1)
    # The decoder's blocks start at the stored image's corner, and those of halving at the upright image's.
    swap, mirror, flip = ORIENTATION_TRANSFORMS[orientation]
    sides = (height, width) if swap else (width, height)
    reversed_sides = [side for side, is_reversed in zip(sides, (mirror, flip), strict=True) if is_reversed]
    max_factor = 2 ** count_halvings((width, height), options.compute_min_size(width, height))
    aligned_factors = [factor for factor in (8, 4, 2, 1) if not any(side % factor for side in reversed_sides)]
    return next(factor for factor in aligned_factors if factor <= max_factor)


def _decode_png(stream: BinaryIO) -> Bands:
    import imagecodecs  # slow to import, and seldom needed

    return np.atleast_3d(imagecodecs.png_decode(_read_from_start(stream)))


def _stream_colour_png(path: Path) -> Bands:
    """Decode an RGB or RGBA file without holding its compressed bytes, which for a photo are half of its pixels."""
    # With the `dst` argument, OpenCV decodes into the returned array. Without it, the result is copied.
    bands = cv2.imread(os.fsencode(path), None, cv2.IMREAD_UNCHANGED)  # type: ignore[call-overload]
    if bands is None:
        raise EOFError("its pixel data cannot be decoded")
    for rows in iterate_strips(bands.shape[1], bands.shape[0]):
        bands[rows] = cv2.cvtColor(bands[rows], cv2.COLOR_BGR2RGB if bands.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)
    if bands.shape[2] == 4 and bands.dtype == np.uint8:
        # The RGB pixels are written over the start of the buffer, so that its last quarter can be released.
        convert_to_rgb(bands, None, has_alpha=True)
        bands.resize((*bands.shape[:2], 3), refcheck=False)
    return np.asarray(bands)


def _decode_tiff(stream: BinaryIO, options: _DecodeOptions) -> Image | None:
    """Return None for a TIFF that Pillow has to convert."""
    import tifffile  # slow to import, and seldom needed

    from detector.data import tiff

    stream.seek(0)
    with tifffile.TiffFile(stream) as file:
        page = file.pages.first
        if not tiff.has_raw_bands(page):
            return None
        options.reserve_pixels(page.imagewidth * page.imagelength)
        _check_decoded_size(page.nbytes)
        orientation = page.tags.valueof(Tag.Orientation)
        return _convert_bands(
            *tiff.read_bands(page), int(orientation) if orientation in ORIENTATION_TRANSFORMS else 1, options
        )


def _check_decoded_size(byte_count: int) -> None:
    if byte_count > MAX_DECODED_BYTES:
        raise _RejectedFileError(f"its values take more than the limit of {MAX_DECODED_BYTES / 2**30:g} GB")


def _read_orientation(pillow_image: PIL.Image.Image) -> int:
    """Return the EXIF orientation, or 1 if the metadata is damaged.

    Pillow's `getexif` also reads the XMP orientation, which browsers and labelling tools ignore. So it is called on an
    empty image that has only the EXIF data.
    """
    exif_holder = PIL.Image.Image()
    exif_holder.info = {key: pillow_image.info[key] for key in _EXIF_KEYS if key in pillow_image.info}
    try:
        orientation = exif_holder.getexif().get(Tag.Orientation)
    except _DECODER_ERRORS:
        return 1
    return int(orientation) if orientation in ORIENTATION_TRANSFORMS else 1


def _read_rgb(pillow_image: PIL.Image.Image) -> Pixels:
    pixels = np.empty((pillow_image.height, pillow_image.width, 3), np.uint8)
    for rows in iterate_strips(*pillow_image.size):
        strip = pillow_image.crop((0, rows.start, pillow_image.width, rows.stop))
        if pillow_image.has_transparency_data:
            strip = PIL.Image.alpha_composite(PIL.Image.new("RGBA", strip.size, "white"), strip.convert("RGBA"))
        pixels[rows] = np.asarray(strip.convert("RGB"))
    return pixels


def _convert_bands(bands: Bands, has_alpha: bool, orientation: int, options: _DecodeOptions) -> Image:
    height, width = bands.shape[:2]
    pixels, value_range = convert_to_rgb(bands, options.levels, has_alpha=has_alpha)
    image = _orient_and_reduce(pixels, (width, height), orientation, options)
    return image._replace(floor=value_range.floor, peak=value_range.peak) if value_range else image


def _orient_and_reduce(
    pixels: Pixels, stored_size: tuple[int, int], orientation: int, options: _DecodeOptions
) -> Image:
    swap, mirror, flip = ORIENTATION_TRANSFORMS[orientation]
    width, height = stored_size[::-1] if swap else stored_size
    pixels = (pixels.swapaxes(0, 1) if swap else pixels)[:: -1 if flip else 1, :: -1 if mirror else 1]
    if not options.rough:
        pixels = halve_image(pixels, options.compute_min_size(width, height))
    return Image(np.ascontiguousarray(pixels), width, height, orientation)
