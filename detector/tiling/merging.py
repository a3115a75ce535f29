"""Joins the detections of an image's overlapping windows.

Two boxes of one class from different windows are one object if they agree within the area that both windows cover.
This reports an object on a seam once, joins the parts of a cropped object, and keeps neighbours in a crowd separate.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detector.detections import Detections, compute_pairwise_iou
from detector.tiling.windows import TILED_SCORE_FACTOR, Window

SAME_OBJECT_IOU = 0.5


def join_detections(windows: Sequence[Window], window_detections: Sequence[Detections]) -> Detections:
    """Return one detection for each object. The boxes of `window_detections` are in pixels of the original image."""
    parts = [_select_owned(window, part) for window, part in zip(windows, window_detections, strict=True)]
    detections = Detections(*map(np.concatenate, zip(*parts, strict=True)))
    window_indices = np.repeat(np.arange(len(parts)), [len(part.scores) for part in parts])
    window_boxes = np.array([window.box for window in windows])
    is_uncropped = _is_inside(detections.boxes, np.array([window.interior for window in windows])[window_indices])
    order = np.argsort(-detections.scores * np.where(is_uncropped, 1, TILED_SCORE_FACTOR), kind="stable")
    detections = detections.take(order)
    window_indices = window_indices[order]

    roots = _find_cluster_roots(detections, window_indices, window_boxes)
    scores = detections.scores.copy()
    boxes = detections.boxes.copy()
    np.maximum.at(scores, roots, detections.scores)
    # A box that extends outside its root's window covers a part of the object that is missing from the root's box.
    extends_root = detections.scores >= TILED_SCORE_FACTOR * scores[roots]
    extends_root &= ~_is_inside(detections.boxes, window_boxes[window_indices[roots]])
    np.minimum.at(boxes[:, :2], roots[extends_root], detections.boxes[extends_root, :2])
    np.maximum.at(boxes[:, 2:], roots[extends_root], detections.boxes[extends_root, 2:])
    kept = np.unique(roots)
    return detections._replace(boxes=boxes, scores=scores).take(kept[np.argsort(-scores[kept], kind="stable")])


def _select_owned(window: Window, detections: Detections) -> Detections:
    """Drop the detections that belong to a neighbouring window or to a finer pyramid level."""
    starts, ends = np.hsplit(detections.boxes, 2)
    is_centred = _is_inside(np.tile((starts + ends) / 2, 2), np.array(window.core))
    return detections.take(is_centred & ((ends - starts).max(1) >= window.min_object_size))


def _find_cluster_roots(
    detections: Detections, window_indices: NDArray[np.intp], window_boxes: NDArray[np.float64]
) -> NDArray[np.intp]:
    """Return, for each of the ranked detections, the index of the first detection of the same object."""
    boxes = detections.boxes
    parents = np.arange(len(boxes))
    parent_ious = np.full(len(boxes), SAME_OBJECT_IOU)
    row_counts = np.bincount(window_indices, minlength=len(window_boxes))
    rows_by_window = np.split(np.argsort(window_indices, kind="stable"), np.cumsum(row_counts))
    for window_index, window_box in enumerate(window_boxes):
        for other_index in np.flatnonzero(_intersects(window_boxes, window_box)).tolist():
            shared_box = _clip_boxes(window_boxes[other_index], window_box)
            rows, other_rows = (
                window_rows[_intersects(boxes[window_rows], shared_box)]
                for window_rows in (rows_by_window[window_index], rows_by_window[other_index])
            )
            if other_index == window_index or not len(rows) or not len(other_rows):
                continue
            ious = compute_pairwise_iou(
                _clip_boxes(boxes[rows], shared_box), _clip_boxes(boxes[other_rows], shared_box)
            )
            ious *= (detections.labels[rows, None] == detections.labels[other_rows]) & (rows[:, None] > other_rows)
            is_closer = ious.max(1) > parent_ious[rows]
            parents[rows[is_closer]] = other_rows[ious.argmax(1)[is_closer]]
            parent_ious[rows[is_closer]] = ious.max(1)[is_closer]
    while (parents[parents] != parents).any():
        parents = parents[parents]
    return parents


def _is_inside(boxes: NDArray[Any], bounds: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(((boxes[:, :2] >= bounds[..., :2]) & (boxes[:, 2:] <= bounds[..., 2:])).all(1))


def _intersects(boxes: NDArray[Any], bounds: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(((boxes[:, :2] < bounds[2:]) & (boxes[:, 2:] > bounds[:2])).all(1))


def _clip_boxes(boxes: NDArray[Any], bounds: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.clip(boxes, np.tile(bounds[:2], 2), np.tile(bounds[2:], 2)))
