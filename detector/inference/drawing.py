"""Draws boxes and captions on images and video frames."""

import colorsys
import threading
from collections.abc import Iterable, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from detector.data.preprocess import Pixels
from detector.detections import Detections
from detector.inference.fonts import find_font

# The same palette as the app's pages, so that a class has the same colour in a saved video.
PALETTE = "ffe94d 5cf2e6 ffa3d1 b8f55a c9b3ff ffc08a 8fd0ff 8cf5b4 f59cff ff9d94 e8e0b0 c3cedd".split()  # noqa: SIM905
GOLDEN_ANGLE = 137.508
TEXT_COLOR = (11, 14, 20)
# With more detections, captions would cover the image.
MAX_CAPTION_COUNT = 300

# A FontFace stores the last size that it was used with.
_FONT_LOCK = threading.Lock()


def get_class_color(label: int) -> tuple[int, ...]:
    if label < len(PALETTE):
        return tuple(bytes.fromhex(PALETTE[label]))
    channels = colorsys.hls_to_rgb(label * GOLDEN_ANGLE / 360 % 1, (0.77, 0.87, 0.82)[label % 3], 0.9)
    return tuple(round(255 * channel) for channel in channels)


def build_legend(classes: Sequence[str], names: Iterable[str]) -> dict[str, str]:
    """Return those of `names` that no installed font can render, keyed by the number that is drawn instead."""
    labels = sorted(map(classes.index, names))
    with _FONT_LOCK:
        return {f"#{label}": classes[label] for label in labels if not find_font(classes[label])}


def draw_detections(
    pixels: Pixels, detections: Detections, classes: Sequence[str], track_ids: NDArray[np.int64] | None = None
) -> None:
    """Draw in place on the contiguous, full-size RGB image, with the highest score on top.

    A caption shows the box's entry of the (n,) `track_ids` instead of its score, unless that entry is 0.
    """
    if track_ids is None:
        track_ids = np.zeros_like(detections.labels)
    has_captions = len(detections.scores) <= MAX_CAPTION_COUNT
    line_scale = max(1.0, max(pixels.shape[:2]) / (900 if has_captions else 3600))
    rows = zip(*(column.tolist() for column in (*detections[:3], track_ids)), strict=True)
    for box, score, label, track_id in reversed(list(rows)):
        x1, y1, x2, y2 = map(round, box)
        cv2.rectangle(pixels, (x1, y1), (x2, y2), get_class_color(label), round(2 * line_scale))
        if has_captions:
            suffix = f"id {track_id}" if track_id else f"{score:.2f}"
            with _FONT_LOCK:
                _draw_caption(pixels, (x1, y1), classes[label], label, suffix, line_scale)


def _draw_caption(
    pixels: Pixels, corner: tuple[int, int], name: str, label: int, suffix: str, line_scale: float
) -> None:
    font = find_font(name)
    text = f"{name} {suffix}" if font else f"#{label} {suffix}"
    font = font or find_font("#")
    assert font
    font_size = round(13 * line_scale)
    margin = round(3 * line_scale)
    width = cv2.getTextSize((0, 0), text, (0, 0), font, font_size)[2] + 2 * margin
    height = font_size + 2 * margin
    left = max(0, min(corner[0], pixels.shape[1] - width))
    top = max(0, corner[1] - height)
    cv2.rectangle(pixels, (left, top), (left + width, top + height), get_class_color(label), cv2.FILLED)
    cv2.putText(pixels, text, (left + margin, top + font_size + margin // 3), TEXT_COLOR, font, font_size, 400)
