"""Computes the axis-aligned box (x1, y1, x2, y2) of other shapes. The box is NaN if any coordinate is."""

import math
from collections.abc import Sequence

type Box = tuple[float, float, float, float]

NAN_BOX: Box = (math.nan, math.nan, math.nan, math.nan)


def enclose_points(coordinates: Sequence[float]) -> Box:
    """Return the bounding box of the points x1, y1, x2, y2, ..."""
    if len(coordinates) < 2 or math.isnan(sum(coordinates)):
        return NAN_BOX
    xs = coordinates[0::2]
    ys = coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def convert_xywh(x: float, y: float, width: float, height: float) -> Box:
    """Convert a box that is given by its top left corner and its size."""
    return x, y, x + width, y + height


def convert_cxcywh(x: float, y: float, width: float, height: float) -> Box:
    """Convert a box that is given by its centre and its size."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def enclose_ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> Box:
    cos, sin = compute_cos_sin(degrees)
    width = 2 * math.hypot(radius_x * cos, radius_y * sin)
    height = 2 * math.hypot(radius_x * sin, radius_y * cos)
    return convert_cxcywh(x, y, width, height)


def enclose_rotated_box(box: Sequence[float], degrees: float) -> Box:
    """Return the bounding box of `box` after a rotation about its centre."""
    x1, y1, x2, y2 = box
    if not degrees:
        return x1, y1, x2, y2
    cos, sin = map(abs, compute_cos_sin(degrees))
    width = x2 - x1
    height = y2 - y1
    return convert_cxcywh((x1 + x2) / 2, (y1 + y2) / 2, width * cos + height * sin, width * sin + height * cos)


def compute_cos_sin(degrees: float) -> tuple[float, float]:
    angle = math.radians(degrees % 360)
    return math.cos(angle), math.sin(angle)
