"""Reads the frames of a video as a player shows them."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import Colorspace, VideoReformatter

from detector.data.preprocess import Pixels
from detector.errors import InputError

MAX_FRAME_PIXELS = 8192 * 8192
# FFmpeg also opens playlists, which name other files and addresses.
ALLOWED_FORMATS = "mov,matroska,avi,mpeg,mpegts,asf,flv,ogg"
# The other containers may only estimate their duration.
EXACT_DURATION_FORMATS = ("mov", "matroska")
DEFAULT_FRAME_RATE = Fraction(25)
TIME_BASE = Fraction(1, 90_000)
UNSPECIFIED_COLORSPACE = 2
# HEIC and AVIF photos use the MP4 container.
PHOTO_BRANDS = ("mif1", "heic", "avif")


class Frame(NamedTuple):
    time: float  # seconds since the first frame
    pixels: Pixels  # (H, W, 3) upright RGB with square pixels; the size may change between frames
    damaged: bool = False  # whether data was corrupt or missing at this frame


class VideoReader:
    """Iterates over the frames of a video. It continues after damaged packets, and raises for a truncated file."""

    def __init__(self, container: InputContainer, name: str) -> None:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.cctx is None:
            raise InputError(f"{name}: holds no video that can be decoded")
        if stream.cctx.width * stream.cctx.height > MAX_FRAME_PIXELS:
            raise InputError(f"{name}: its frames are larger than the limit of {MAX_FRAME_PIXELS:,} pixels")
        stream.cctx.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
        self._container = container
        self._stream = stream
        self.name = name
        rate = stream.guessed_rate or DEFAULT_FRAME_RATE
        self.rate = Fraction(rate.numerator, rate.denominator)
        self.seconds = container.duration / av.time_base if container.duration else None

    def __iter__(self) -> Iterator[Frame]:
        reformatter = VideoReformatter()
        first_timestamp = None
        time = None
        for frame, damaged in self._decode_frames():
            timestamp = frame.time
            first_timestamp = timestamp if first_timestamp is None else first_timestamp
            # Phones record at a variable rate, so timestamps are preserved, but the encoder needs them to increase.
            if time is None:
                time = 0.0
            elif timestamp is None or first_timestamp is None or timestamp - first_timestamp < time + 2 * TIME_BASE:
                time += float(1 / self.rate)
            else:
                time = timestamp - first_timestamp
            width = round(frame.width * (self._stream.sample_aspect_ratio or 1))
            if not 0 < width * frame.height <= MAX_FRAME_PIXELS:
                raise InputError(f"{self.name}: its pixel aspect ratio gives frames of {width} x {frame.height} pixels")
            colorspace = _guess_colorspace(frame)
            rgb = reformatter.reformat(frame, width, frame.height, format="rgb24", src_colorspace=colorspace)
            yield Frame(time, _apply_display_matrix(np.asarray(rgb.to_ndarray(), np.uint8), frame), damaged)
        if time is None:
            raise InputError(f"{self.name}: holds no frames")

    def _decode_frames(self) -> Iterator[tuple[av.VideoFrame, bool]]:
        """Yield each frame that can be decoded, and whether it is corrupt or follows a packet that was lost."""
        end_seconds = 0.0
        corrupt_timestamps = set()
        follows_lost_packet = False
        is_last_packet_damaged = False
        try:
            # All streams count towards the duration, because the audio may continue after the video ends.
            for packet in self._container.demux():
                if packet.pts is not None:
                    end_seconds = max(end_seconds, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream_index != self._stream.index:
                    continue
                if packet.size:  # an empty packet only flushes the decoder
                    is_last_packet_damaged = packet.is_corrupt
                if packet.is_corrupt:
                    corrupt_timestamps.add(packet.pts)
                try:
                    frames = self._stream.decode(packet)
                except av.FFmpegError:
                    follows_lost_packet = is_last_packet_damaged = True
                    continue
                for frame in frames:
                    yield frame, follows_lost_packet or frame.is_corrupt or frame.pts in corrupt_timestamps
                    corrupt_timestamps.discard(frame.pts)
                    follows_lost_packet = False
        except av.FFmpegError:
            is_last_packet_damaged = True
        has_exact_duration = self._container.format.name.startswith(EXACT_DURATION_FORMATS)
        if is_last_packet_damaged or (has_exact_duration and end_seconds < (self.seconds or 0) - 1):
            seconds = max(0, end_seconds - (self._container.start_time or 0) / av.time_base)
            raise InputError(f"{self.name}: the video is cut off or damaged at {seconds:.1f} s")


def _guess_colorspace(frame: av.VideoFrame) -> Colorspace | None:
    """Return BT.709 for untagged video above standard definition, as players do. FFmpeg assumes BT.601."""
    is_high_definition = frame.width >= 1280 or frame.height > 576
    return Colorspace.ITU709 if frame.colorspace == UNSPECIFIED_COLORSPACE and is_high_definition else None


def _apply_display_matrix(pixels: Pixels, frame: av.VideoFrame) -> Pixels:
    """Rotate and mirror by the matrix that maps x, y to a x + c y, b x + d y. Its angle alone omits mirroring."""
    if matrix := frame.side_data.get("DISPLAYMATRIX"):
        (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
        if abs(b) > abs(a):
            pixels = pixels.swapaxes(0, 1)
            a, d = c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(pixels)


def is_video(source: Path | bytes) -> bool:
    """Return whether the content is a video, regardless of the file name."""
    try:
        with _open_container(source) as container:
            brands = container.metadata.get("compatible_brands", "")
            video_streams = (
                stream for stream in container.streams.video if Disposition.attached_pic not in stream.disposition
            )
            return any(True for _ in video_streams) and not any(brand in brands for brand in PHOTO_BRANDS)
    except OSError, av.FFmpegError:
        return False


def _open_container(source: Path | bytes) -> InputContainer:
    # An absolute path cannot be parsed as a URL.
    file = io.BytesIO(source) if isinstance(source, bytes) else str(source.absolute())
    return av.open(file, "r", container_options={"format_whitelist": ALLOWED_FORMATS})


@contextmanager
def read_video(path: Path, name: str | None = None) -> Iterator[VideoReader]:
    """Open a video file. `name` replaces the path in errors."""
    name = name or str(path)
    try:
        container = _open_container(path)
    except OSError as error:
        raise InputError(f"{name}: the file cannot be read ({error.strerror})") from None
    except av.FFmpegError:
        raise InputError(f"{name}: not a whole MP4, MOV, MKV, WebM, AVI, MPEG, WMV, FLV or Ogg video") from None
    with container:
        yield VideoReader(container, name)
