"""Writes a 720p H.264 video from still images."""

from fractions import Fraction
from pathlib import Path

from detector.data.images import decode_image
from detector.data.preprocess import resize
from detector.video.reader import Frame
from detector.video.writer import write_video

FRAME_RATE = 30
WIDTH = 1280
HEIGHT = 720
PAN_PIXELS_PER_FRAME = 4


def write_panning_clip(image_paths: list[Path], clip_path: Path) -> Path:
    """Write a clip of `len(image_paths)` frames, in which each second pans across one image."""
    with write_video(clip_path, Fraction(FRAME_RATE)) as writer:
        for frame_index, image_path in enumerate(image_paths):
            if frame_index % FRAME_RATE == 0:
                scene = resize(decode_image(image_path).pixels, WIDTH + PAN_PIXELS_PER_FRAME * FRAME_RATE, HEIGHT)
            left = PAN_PIXELS_PER_FRAME * (frame_index % FRAME_RATE)
            writer.write(Frame(frame_index / FRAME_RATE, scene[:, left : left + WIDTH].copy()))
    return clip_path
