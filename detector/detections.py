"""The detections in one image, as NumPy columns."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask

# Boxes of different classes that overlap by more than this are two classifications of one object. It is higher than
# the NMS threshold, because distinct objects of different classes, such as a rider and a horse, often overlap by half.
CLASS_ALTERNATIVE_IOU = 0.7
# Rows of the IoU matrix that are computed at once, which bounds memory for thousands of boxes.
IOU_CHUNK_ROWS = 256


class Detections(NamedTuple):
    """n detections, highest score first. Boxes are x1, y1, x2, y2 in pixels of the upright original image."""

    boxes: NDArray[np.float32]  # (n, 4)
    scores: NDArray[np.float32]  # (n,)
    labels: NDArray[np.int64]  # (n,) index into the model's classes
    predictors: NDArray[np.int64]  # (n,) level * P + position within the level

    def take(self, rows: NDArray[np.bool_] | NDArray[np.intp] | slice) -> Detections:
        return Detections(self.boxes[rows], self.scores[rows], self.labels[rows], self.predictors[rows])


def find_class_alternatives(boxes: NDArray[Any], scores: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.intp]:
    """Return, for each box of one image, the index of the box of another class that suppresses it, or -1.

    This is greedy NMS between classes. Only a higher score suppresses a box, so the result for a box does not depend
    on the score threshold. `boxes` is (n, 4) x1, y1, x2, y2, in any order; `scores` and `labels` are (n,).
    """
    suppressors = np.full(len(scores), -1, np.intp)
    if not len(labels) or (labels == labels[0]).all():
        return suppressors
    order = np.argsort(-scores, kind="stable")
    ranks = np.argsort(order)
    pairs = _find_overlapping_pairs(boxes)
    pairs = pairs[labels[pairs[:, 0]] != labels[pairs[:, 1]]]
    for higher, lower in order[np.unique(np.sort(ranks[pairs], 1), axis=0)].tolist():
        if suppressors[higher] < 0 and suppressors[lower] < 0:
            suppressors[lower] = higher
    return suppressors


def _find_overlapping_pairs(boxes: NDArray[Any]) -> NDArray[np.intp]:
    """Return the (m, 2) index pairs whose IoU exceeds CLASS_ALTERNATIVE_IOU.

    A tiled image can have 100,000 boxes, so each box is compared only with those whose left edge is close enough.
    """
    order = np.argsort(boxes[:, 0])
    boxes = boxes[order].astype(np.float64)
    max_left_edges = boxes[:, 0] + (1 - CLASS_ALTERNATIVE_IOU) * (boxes[:, 2] - boxes[:, 0])
    ends = np.maximum(np.searchsorted(boxes[:, 0], max_left_edges, side="right"), np.arange(1, len(boxes) + 1))
    pairs = []
    for start in range(0, len(boxes), IOU_CHUNK_ROWS):
        rows = slice(start, start + IOU_CHUNK_ROWS)
        overlaps = compute_pairwise_iou(boxes[rows], boxes[start : ends[rows].max()]) > CLASS_ALTERNATIVE_IOU
        pairs.append(start + np.argwhere(np.triu(overlaps, 1)))
    return order[np.concatenate(pairs)]


def compute_pairwise_iou(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.float64]:
    """Return the (n, m) IoU matrix of (n, 4) and (m, 4) boxes, x1, y1, x2, y2. Neither may be empty."""
    first, second = (np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]) for boxes in (first, second))
    return np.asarray(mask.iou(first.astype(np.float64), second.astype(np.float64), [0] * len(second)))
