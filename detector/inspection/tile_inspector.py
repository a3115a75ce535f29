"""Inspects an image that may have several windows, through the window that contains a given box."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from detector.inference.detector import Detector
from detector.inference.options import resolve_options
from detector.inference.preprocess import PreprocessedImage
from detector.inference.result import Result
from detector.inspection.explanation import Document, Explanation


class TileInspector:
    """Inspects one image with a detector on the PyTorch backend. It caches its last result and its last window."""

    def __init__(self, detector: Detector, image: PreprocessedImage) -> None:
        self.image = image

        @functools.lru_cache(1)
        def explain_window(index: int) -> Explanation:
            return Explanation(detector, image.windows[index])

        @functools.lru_cache(1)
        def detect_objects(min_score: float | None) -> Result:
            return detector.pipeline.run_images([image], resolve_options(detector.card, min_score))[0]

        self._explain_window = explain_window
        self._detect_objects = detect_objects

    def describe_layers(self, min_score: float | None, box: Sequence[float] | None) -> Document:
        """Return the detections, and the layers around `box` or else around the best detection.

        The boxes of a layer are relative to its `origin`.
        """
        result = self._detect_objects(min_score)
        index = self._find_window(box or next((detection.box for detection in result), (0, 0, 0, 0)))
        origin = self.image.windows[index].box[:2]
        layers = self._explain_window(index).describe_layers()
        return result.as_dict() | {"layers": [layer | {"origin": origin} for layer in layers]}

    def describe_matching(self, box: Sequence[float], **settings: Any) -> Document:
        """Return `Explanation.describe_matching`, with all boxes in pixels of the full image."""
        index = self._find_window(box)
        origin = np.tile(self.image.windows[index].box[:2], 2)
        match = self._explain_window(index).describe_matching((box - origin).tolist(), **settings)
        return match | {
            "cells": [(cell + origin).round(2).tolist() for cell in match["cells"]],
            "predictors": [row | {"box": (row["box"] + origin).round(2).tolist()} for row in match["predictors"]],
        }

    def _find_window(self, box: Sequence[float]) -> int:
        """Return the index of the finest window that contains `box`. The last window covers the full image."""
        window_boxes = np.array([window.box for window in self.image.windows]).round()
        contains_box = ((window_boxes[:, :2] <= box[:2]) & (window_boxes[:, 2:] >= box[2:])).all(1)
        return int(contains_box.argmax()) if contains_box.any() else len(window_boxes) - 1
