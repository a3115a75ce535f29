"""A counting line, and the test of whether a path crosses it."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from detector.errors import InputError

MAX_COORDINATE = 100_000


class Line(NamedTuple):
    """A segment in pixels of the frame. Forward is rightward if it runs downward, and upward if it runs rightward."""

    x1: float
    y1: float
    x2: float
    y2: float

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the line for "x1,y1,x2,y2"."""
        try:
            line = cls(*map(float, text.split(",")))
        except TypeError, ValueError:
            raise InputError(f"line: must be four numbers x1,y1,x2,y2 in pixels, not {text[:80]!r}") from None
        line.validate()
        return line

    def validate(self) -> None:
        if not all(abs(value) <= MAX_COORDINATE for value in self):
            raise InputError(f"line: coordinates must be from -{MAX_COORDINATE:,} to {MAX_COORDINATE:,} pixels")
        if self.length < 1:
            raise InputError("line: its two ends must be at least 1 pixel apart")

    @property
    def length(self) -> float:
        return math.hypot(self.x2 - self.x1, self.y2 - self.y1)

    @property
    def normal(self) -> tuple[float, float]:
        """The unit vector of the forward direction."""
        return (self.y2 - self.y1) / self.length, (self.x1 - self.x2) / self.length

    def get_direction_names(self) -> tuple[str, str]:
        """Return the nearest screen directions of a forward and a backward crossing."""
        x, y = self.normal
        if abs(x) >= abs(y):
            return ("rightward", "leftward") if x > 0 else ("leftward", "rightward")
        return ("downward", "upward") if y > 0 else ("upward", "downward")

    def find_crossings(
        self, path_ids: NDArray[np.integer], points: NDArray[np.floating], margins: NDArray[np.floating]
    ) -> NDArray[np.int8]:
        """Return (n,) 1 at each point that completes a forward crossing, -1 for a backward one, and otherwise 0.

        `points` is (n, 2), with each path consecutive and in time order. A point within its `margins` pixels of the
        line is on neither side, so that jitter does not count.
        """
        self.validate()
        normal_x, normal_y = self.normal
        offsets = points - np.array([self.x1, self.y1])
        distances = offsets @ [normal_x, normal_y]
        positions = offsets @ [-normal_y, normal_x]  # along the line, from its first end
        rows = np.flatnonzero(np.abs(distances) > margins)
        before = rows[:-1]
        after = rows[1:]
        changes_side = (path_ids[before] == path_ids[after]) & (distances[before] * distances[after] < 0)
        before = before[changes_side]
        after = after[changes_side]
        fractions = distances[before] / (distances[before] - distances[after])
        intersections = positions[before] + fractions * (positions[after] - positions[before])
        after = after[(intersections >= 0) & (intersections <= self.length)]
        directions = np.zeros(len(points), np.int8)
        directions[after] = np.sign(distances[after])
        return directions
