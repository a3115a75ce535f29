import io
import struct
import subprocess
import sys
import threading
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

from detector.data import images
from detector.data.dataset import Kind
from detector.data.images import decode_image, from_pillow, open_decoded_image
from detector.data.index import load_index, save_index
from detector.data.preprocess import resize_and_pad
from detector.errors import InputError
from tests.data.builders import CAT, list_problem_messages, make_exif, make_image, make_voc

PIXELS = np.asarray(Image.open(io.BytesIO(make_image("reference", (96, 64), "PNG"))))
GREY = PIXELS[..., 0]


def encode_with_pillow(image, format, **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def encode_heic(pixels, mode="RGB", **options):
    stream = io.BytesIO()
    pillow_heif.from_bytes(mode, pixels.shape[1::-1], pixels.tobytes()).save(stream, quality=95, **options)
    return stream.getvalue()


def encode_tiff(values, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, values, **options)
    return stream.getvalue()


def append_band(values, band):
    return np.dstack([values, np.broadcast_to(band, values.shape[:2]).astype(values.dtype)])


def measure_error(data, expected):
    image = decode_image(data)
    assert image.pixels.dtype == np.uint8 and image.pixels.flags.c_contiguous and image.pixels.flags.writeable
    assert image.pixels.shape == (image.height, image.width, 3) == (*expected.shape[:2], 3)
    return np.abs(image.pixels - np.atleast_3d(expected).astype(int)).mean()


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        *((format, "RGB") for format in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "AVIF")),
        *((format, "RGBA") for format in ("PNG", "WEBP", "TIFF")),
        *((format, "CMYK") for format in ("JPEG", "TIFF")),
        *((format, "P") for format in ("PNG", "GIF", "BMP")),
        *((format, "L") for format in ("JPEG", "PNG", "TIFF")),
        ("PNG", "LA"),
        ("TIFF", "LAB"),
    ],
)
def test_every_format_and_colour_mode_gives_the_same_image(format, mode):
    source = Image.fromarray(GREY if mode in ("L", "LA") else PIXELS)
    converted = source.quantize(method=Image.Quantize.MEDIANCUT) if mode == "P" else source.convert(mode)
    options = {} if format == "TIFF" else {"quality": 95}
    assert measure_error(encode_with_pillow(converted, format, **options), np.asarray(source)) < 5


@pytest.mark.parametrize(
    ("format", "values"),
    [
        ("PNG", GREY.astype(np.uint16) * 257),
        ("TIFF", (GREY.astype(np.uint16) * 257).astype(">u2")),
        ("TIFF", GREY.astype(np.uint16) * 16),
        ("TIFF", GREY.astype(np.int32)),
        ("TIFF", GREY.astype(np.float32) / 255),
    ],
)
def test_deep_grey_is_scaled_and_not_clipped(format, values):
    assert measure_error(encode_with_pillow(Image.fromarray(values), format), GREY) < 1


@pytest.mark.parametrize(
    ("suffix", "values"),
    [
        (".png", PIXELS.astype(np.uint16) * 257),
        (".tif", PIXELS.astype(np.uint16) * 257),
        (".png", PIXELS.astype(np.uint16) * 16),
        (".tif", PIXELS.astype(np.uint16) * 16),
        (".tif", PIXELS / np.float32(255)),
    ],
)
def test_deep_colour_is_scaled(suffix, values):
    import cv2

    options = [cv2.IMWRITE_TIFF_COMPRESSION, 1] if suffix == ".tif" else []
    assert measure_error(cv2.imencode(suffix, values[..., ::-1], options)[1].tobytes(), PIXELS) < 1


@pytest.mark.parametrize(
    "data",
    [
        encode_tiff(append_band(PIXELS, 20), photometric="rgb"),
        encode_tiff(append_band(PIXELS, np.where(GREY < 60, 0, GREY // 2)), photometric="rgb"),
        encode_tiff(PIXELS.astype(np.uint16) * 257, photometric="minisblack", planarconfig="contig"),
        encode_tiff(
            np.dstack([PIXELS, PIXELS[..., :2]]), photometric="minisblack", planarconfig="contig", compression="lzw"
        ),
        encode_tiff(PIXELS.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", tile=(32, 32), bigtiff=True),
        encode_tiff(PIXELS / 255, photometric="rgb", byteorder=">", compression="zstd"),
    ],
    ids=["infrared", "infrared with gaps", "three bands", "five bands", "tiled planes", "doubles"],
)
def test_a_tiff_shows_its_first_three_bands(data):
    assert measure_error(data, PIXELS) == 0


@pytest.mark.parametrize("format", ["TIFF", "PNG", "large PNG"])
def test_opacity_lays_a_image_over_white(format, monkeypatch):
    monkeypatch.setattr(images, "_LARGE_PIXEL_COUNT", 0 if format == "large PNG" else 10**6)
    is_opaque = np.arange(96) < 40
    data = encode_with_pillow(Image.fromarray(append_band(PIXELS, is_opaque * 255)), format.split()[-1])
    assert measure_error(data, np.where(is_opaque[:, None], PIXELS, 255)) == 0


@pytest.mark.parametrize("mode", ["RGB", "L", "LA", "P", "1"])
def test_a_large_png_is_read_like_a_small_one(mode, monkeypatch):
    data = encode_with_pillow(Image.fromarray(PIXELS).convert(mode), "PNG", exif=make_exif(6))
    expected = decode_image(data).pixels
    monkeypatch.setattr(images, "_LARGE_PIXEL_COUNT", 0)
    assert measure_error(data, expected) == 0


def test_a_hot_pixel_does_not_darken_the_rest():
    values = np.full((60, 80), 2000, np.uint16)
    values[0, 0] = 4096
    assert decode_image(encode_tiff(values)).pixels[[0, 9], 0, 0].tolist() == [255, 125]


@pytest.mark.parametrize(("dtype", "low", "span"), [(np.uint16, 29_300, 1000), (np.float32, -40, 15)])
def test_a_narrow_band_of_values_is_stretched_on_one_scale_for_the_dataset(load, tmp_path, dtype, low, span):
    files = {}
    for name, top in (("cold", low + span * 0.4), ("warm", low + span)):
        values = np.full((80, 100), low, dtype)
        values[40:] = top
        values[0, 0] = 0  # a dead pixel
        files |= {f"{name}.tif": encode_tiff(values), f"{name}.xml": make_voc(CAT)}
    save_index(load(files), tmp_path / "index.npz")
    dataset = load_index(tmp_path / "index.npz")
    assert (dataset.black_level, dataset.white_level) == (low, low + span)
    assert [dataset.decode(image).pixels[[1, -1], 0, 0].tolist() for image in range(2)] == [[0, 102], [0, 255]]
    assert decode_image(dataset.path(0)).pixels[[1, -1], 0, 0].tolist() == [0, 255]
    assert not list_problem_messages(dataset, Kind.DARK)


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "PNG", "TIFF"])
def test_an_xmp_orientation_is_not_applied(format):
    xmp = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    png_text = PngImagePlugin.PngInfo()
    png_text.add_itxt("XML:com.adobe.xmp", xmp.decode())
    options = {"PNG": {"pnginfo": png_text}, "TIFF": {"tiffinfo": {700: xmp}}}.get(format, {"xmp": xmp})
    data = encode_with_pillow(Image.fromarray(PIXELS).convert("CMYK" if format == "TIFF" else "RGB"), format, **options)
    assert Image.open(io.BytesIO(data)).getexif()[0x0112] == 6
    assert measure_error(data, PIXELS) < 5


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "RGB;16"])
def test_a_large_png_file_is_streamed_to_the_same_pixels(mode, monkeypatch, tmp_path):
    values = {"RGB": PIXELS, "RGBA": append_band(PIXELS, GREY), "RGB;16": PIXELS.astype(np.uint16) * 16}[mode]
    data = bytes(imagecodecs.png_encode(values))
    expected = decode_image(data).pixels
    monkeypatch.setattr(images, "_LARGE_PIXEL_COUNT", 0)
    file = tmp_path / "größe.png"
    file.write_bytes(data)
    assert np.array_equal(decode_image(file).pixels, expected)
    file.write_bytes(data[: len(data) // 2])
    with pytest.raises(InputError, match=r"größe\.png: the image is truncated"):
        decode_image(file)


def test_the_deep_images_of_a_dataset_share_one_scale(load):
    files = {"photo.jpg": None, "photo.xml": make_voc(CAT)}
    for name, bright in (("bright", 16000), ("dim", 2000), ("night", 200)):
        values = np.full((80, 100), 200, np.uint16)
        values[40:] = bright
        files |= {f"{name}.tif": encode_tiff(values), f"{name}.xml": make_voc(CAT)}
    dataset = load(files)
    assert dataset.white_level == 16383
    assert [dataset.decode(image).pixels[[0, -1], 0, 0].tolist() for image in range(3)] == [[3, 249], [3, 31], [3, 3]]
    assert (dataset.decode(3).pixels == decode_image(dataset.path(3)).pixels).all()
    assert [message.partition(":")[0] for message in list_problem_messages(dataset, Kind.DARK)] == ["night.tif"]


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
@pytest.mark.parametrize(("size", "image_size"), [((1024, 685), 256), ((1024, 685), 208), ((1003, 756), 96)])
def test_a_jpeg_of_odd_size_reaches_the_network_as_its_full_pixels_would(size, image_size, orientation):
    noise = np.random.default_rng(0).integers(60, 200, (size[1] // 3, size[0] // 3), np.uint8)
    data = encode_with_pillow(Image.fromarray(noise).resize(size), "JPEG", quality=90, exif=make_exif(orientation))
    full_pixels = decode_image(data).pixels
    expected, factors = resize_and_pad(full_pixels, image_size)
    for file, tolerance in ((data, 2), (encode_with_pillow(Image.fromarray(full_pixels), "BMP"), 0)):
        image = decode_image(file, min_side=image_size)
        pixels, actual_factors = resize_and_pad(image.pixels, image_size, original=(image.width, image.height))
        assert image.pixels.size < full_pixels.size and actual_factors == factors
        assert np.abs(pixels.astype(int) - expected).max() <= tolerance


def test_a_share_of_the_size_can_be_asked_for():
    assert decode_image(make_image(1, (1000, 600)), min_scale=0.2).pixels.shape == (150, 250, 3)


def test_an_open_image_is_read_like_its_file():
    data = make_image(1, exif=make_exif(6))
    assert measure_error(data, from_pillow(Image.open(io.BytesIO(data))).pixels) < 0.5


def test_large_images_wait_for_each_other(monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 10_000)
    monkeypatch.setattr(images, "_PIXEL_SEMAPHORE", images._PixelSemaphore())
    second = threading.Thread(target=decode_image, args=[make_image(2)])
    with open_decoded_image(make_image(1)):
        second.start()
        second.join(0.2)
        assert second.is_alive()
    second.join()
    with pytest.raises(InputError):
        decode_image(make_image(1)[:900])
    assert decode_image(make_image(3)).width == 100  # the failure released the semaphore


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_two_pngs_of_200_megapixels_at_once_stay_under_1200_mb(tmp_path):
    def make_chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    side = 14_100
    compressor = zlib.compressobj(0)  # no compression, so the file is as large as its pixels
    header = make_chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    with (tmp_path / "huge.png").open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n" + header)
        for _ in range(side // 100):
            file.write(make_chunk(b"IDAT", compressor.compress(bytes(100 * (1 + 3 * side)))))
        file.write(make_chunk(b"IDAT", compressor.flush()) + make_chunk(b"IEND", b""))
    program = """
import sys, pathlib, concurrent.futures as futures
from detector.data.images import decode_image
files = [pathlib.Path(sys.argv[1])] * 2
sizes = futures.ThreadPoolExecutor(2).map(lambda file: decode_image(file, min_side=640).width, files)
print(sum(sizes), open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""
    total, peak_kb = subprocess.check_output([sys.executable, "-c", program, tmp_path / "huge.png"]).split()
    (tmp_path / "huge.png").unlink()
    assert int(total) == 2 * side and int(peak_kb) < 1_150_000


def test_heic_is_read_at_8_and_10_bits():
    assert measure_error(encode_heic(PIXELS), PIXELS) < 4
    assert measure_error(encode_heic(PIXELS.astype(np.uint16) * 257, "RGB;16"), PIXELS) < 4


def test_what_is_transparent_shows_as_white():
    assert measure_error(encode_with_pillow(Image.new("RGBA", (8, 8), (9, 9, 9, 0)), "PNG"), np.full((8, 8), 255)) == 0


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIC", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(format, orientation):
    stored = Image.fromarray(PIXELS)
    upright = ImageOps.exif_transpose(
        Image.open(io.BytesIO(encode_with_pillow(stored, "PNG", exif=make_exif(orientation))))
    )
    tags = make_exif(orientation).tobytes()
    data = encode_heic(PIXELS, exif=tags) if format == "HEIC" else encode_with_pillow(stored, format, exif=tags)
    assert measure_error(data, np.asarray(upright)) < 5


def test_a_reduced_jpeg_keeps_the_original_size_and_enough_pixels():
    image = decode_image(make_image(1, (1001, 600), exif=make_exif(6)), min_side=200)
    assert (image.width, image.height) == (600, 1001)
    assert image.pixels.shape == (250, 150, 3)


def test_harmless_blemishes_do_not_refuse_a_jpeg():
    data = make_image(1, exif=b"Exif\0\0not a directory at all")
    scan = data.index(b"\xff\xda")
    assert measure_error(data[:scan] + b"\0\0" + data[scan:] + b"trailer", decode_image(make_image(1)).pixels) < 1


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "HEIC"])
@pytest.mark.parametrize("min_side", [None, 8])
def test_half_a_file_is_rejected_by_name(tmp_path, format, min_side):
    data = encode_heic(PIXELS) if format == "HEIC" else make_image(1, (400, 300), format)
    (tmp_path / "half.jpg").write_bytes(data[: len(data) * 2 // 3])
    with pytest.raises(InputError, match=r"half\.jpg"):
        decode_image(tmp_path / "half.jpg", min_side=min_side)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [15_000, 60_000])
def test_too_many_pixels_are_rejected_from_the_header(side):
    png = make_image(1, format="PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    jpeg = make_image(1)
    frame = jpeg.index(b"\xff\xc0") + 5
    for data in (
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:],
        jpeg[:frame] + struct.pack(">HH", side, side) + jpeg[frame + 4 :],
    ):
        with pytest.raises(InputError, match="limit of 200,000,000 pixels"):
            decode_image(data)


@pytest.mark.parametrize("data", [b"", b"<html>Not found</html>", b"\xff\xd8", b"%!PS-Adobe-3.0 EPSF-3.0"])
def test_what_is_not_an_image_is_rejected(data):
    with pytest.raises(InputError, match=r"^upload\.jpg: "):
        decode_image(data, name="upload.jpg")


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_needs_all_its_data_but_not_its_end_mark(progressive):
    data = make_image(1, (400, 300), progressive=progressive)
    assert measure_error(data[:-2], decode_image(data).pixels) == 0
    # A progressive file that was cut and closed again still shows the whole picture, in less detail.
    for ending in (b"", bytes(len(data)), *([] if progressive else [b"\xff\xd9"])):
        with pytest.raises(InputError, match="truncated"):
            decode_image(data[: len(data) * 3 // 4] + ending)
