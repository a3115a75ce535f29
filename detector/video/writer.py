"""Writes videos that browsers can play."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from detector.data.preprocess import Pixels, resize
from detector.video.reader import TIME_BASE, Frame

BT709 = 1


class VideoWriter:
    """The first frame sets the size of the video. A frame of another size is letterboxed."""

    def __init__(self, container: OutputContainer, rate: Fraction) -> None:
        self._container = container
        self._reformatter = VideoReformatter()
        self._stream = container.add_stream("h264", rate=rate, options={"preset": "veryfast"})
        self._codec = self._stream.cctx
        self._codec.pix_fmt = "yuv420p"
        self._codec.time_base = TIME_BASE
        self._codec.colorspace = BT709
        self._codec.color_range = ColorRange.MPEG

    def write(self, frame: Frame) -> None:
        pixels = frame.pixels
        height, width = pixels.shape[:2]
        if height % 2 or width % 2:
            # Chroma is stored for blocks of 2 x 2 pixels, so both sides must be even.
            pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        if not self._codec.is_open:
            self._codec.height, self._codec.width = pixels.shape[:2]
        if pixels.shape[:2] != (self._codec.height, self._codec.width):
            pixels = _letterbox(pixels, self._codec.width, self._codec.height)
        yuv_frame = self._reformatter.reformat(
            av.VideoFrame.from_ndarray(pixels, "rgb24"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        yuv_frame.pts = round(frame.time / TIME_BASE)
        yuv_frame.time_base = TIME_BASE
        self._container.mux(self._stream.encode(yuv_frame))

    def flush(self) -> None:
        self._container.mux(self._stream.encode())


@contextmanager
def write_video(path: Path, rate: Fraction) -> Iterator[VideoWriter]:
    """Open an MP4 file for H.264 video at `rate` frames per second, without audio."""
    with av.open(str(path.absolute()), "w", format="mp4", container_options={"movflags": "+faststart"}) as container:
        writer = VideoWriter(container, rate)
        yield writer
        writer.flush()


def _letterbox(pixels: Pixels, width: int, height: int) -> Pixels:
    """Return a black image of `width` by `height`, with `pixels` resized to fit at its centre."""
    scale = min(width / pixels.shape[1], height / pixels.shape[0])
    resized_height, resized_width = (max(1, round(side * scale)) for side in pixels.shape[:2])
    left = (width - resized_width) // 2
    top = (height - resized_height) // 2
    canvas = np.zeros((height, width, 3), np.uint8)
    canvas[top : top + resized_height, left : left + resized_width] = resize(pixels, resized_width, resized_height)
    return canvas
