"""Draws the trails of tracks and the counting line on video frames."""

from collections import defaultdict, deque

import cv2
import numpy as np

from detector.data.preprocess import Pixels
from detector.inference.drawing import TEXT_COLOR, get_class_color
from detector.inference.result import Result
from detector.tracking.lines import Line

TRAIL_SECONDS = 1.0
LINE_COLOR = (255, 255, 255)


class TrackOverlay:
    """Draws the recent box centres of each track that is visible in a frame, and the counting line."""

    def __init__(self, line: Line | None) -> None:
        self._line = line
        self._trails = defaultdict[int, deque[tuple[float, int, int]]](deque)  # time, x, y

    def draw_frame(self, pixels: Pixels, result: Result, time: float) -> None:
        """Add the next frame's `result`, at `time` seconds, and draw in place."""
        for track_id, trail in list(self._trails.items()):
            while trail and trail[0][0] < time - TRAIL_SECONDS:
                trail.popleft()
            if not trail:
                del self._trails[track_id]
        for detection, label in zip(result, result.arrays.labels.tolist(), strict=True):
            if detection.track_id is not None:
                x1, y1, x2, y2 = detection.box
                trail = self._trails[detection.track_id]
                trail.append((time, round((x1 + x2) / 2), round((y1 + y2) / 2)))
                points = np.array([point[1:] for point in trail], np.int32)
                cv2.polylines(pixels, [points], False, get_class_color(label), _get_thickness(pixels))
        if self._line:
            _draw_line(pixels, self._line)


def _draw_line(pixels: Pixels, line: Line) -> None:
    """Draw `line` in place, with an arrow in its forward direction."""
    thickness = _get_thickness(pixels)
    ends = np.reshape(line, (2, 2))
    middle = ends.mean(0)
    tip = middle + 16 * thickness * np.array(line.normal)
    start, end, middle, tip = np.rint([*ends, middle, tip]).astype(int).tolist()
    for color, width in ((TEXT_COLOR, 2 * thickness + 1), (LINE_COLOR, thickness)):
        cv2.line(pixels, start, end, color, width, cv2.LINE_AA)
        cv2.arrowedLine(pixels, middle, tip, color, width, cv2.LINE_AA, tipLength=0.4)


def _get_thickness(pixels: Pixels) -> int:
    return max(2, round(max(pixels.shape[:2]) / 600))
