"""The last stage of inference: from the network's candidates to detections. This module does not import torch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from detector.detections import Detections, find_class_alternatives
from detector.tiling.merging import join_detections
from detector.tiling.windows import Window

# The detection limit exists for low-scoring boxes, of which a low threshold passes thousands. It therefore grows with
# the number of confident boxes.
MIN_DETECTION_LIMIT = 300
CONFIDENT_SCORE = 0.1
DETECTIONS_PER_CONFIDENT_BOX = 3
MAX_DETECTIONS = 10_000
# With 30 predictors, one object can have hundreds of candidates.
MAX_LOW_SCORE_CANDIDATES = 30_000
MIN_NMS_CHUNK = 1500


class MergedDetections(NamedTuple):
    detections: Detections
    limit_score: float | None  # as in `Result`


def compute_detection_limit(scores: NDArray[np.float32], tile_count: float = 1) -> int:
    """Return the maximum number of detections for a window of `tile_count` tiles, from the scores after NMS."""
    confident_count = int(np.count_nonzero(scores >= CONFIDENT_SCORE))
    min_limit = round(MIN_DETECTION_LIMIT * tile_count)
    return min(MAX_DETECTIONS, max(min_limit, DETECTIONS_PER_CONFIDENT_BOX * confident_count))


def suppress_candidates(
    candidates: Sequence[NDArray[Any]], window: Window, min_score: float, nms_iou: float
) -> Detections:
    """Apply the score threshold, per-class NMS and the detection limit to the candidates of one window.

    `candidates` are (N, 4) boxes in canvas pixels, (N, C) scores and (N,) predictors. The returned boxes are in
    original pixels, relative to the window's top left corner.
    """
    canvas_boxes, class_scores, predictors = candidates
    flat_scores = class_scores.ravel()
    selected = np.flatnonzero(flat_scores >= window.score_factor * min_score)
    max_candidates = MAX_LOW_SCORE_CANDIDATES + np.count_nonzero(flat_scores[selected] >= CONFIDENT_SCORE)
    if len(selected) > max_candidates:
        selected = selected[np.argpartition(flat_scores[selected], -max_candidates)[-max_candidates:]]
    selected = selected[np.argsort(-flat_scores[selected], kind="stable")]
    boxes = np.clip(canvas_boxes / np.tile(window.scale, 2), 0, np.tile(window.size, 2))
    is_visible = (boxes[:, 2:] > boxes[:, :2]).all(1)
    selected = selected[is_visible[selected // class_scores.shape[1]]]
    rows, labels = np.divmod(selected, class_scores.shape[1])
    scores = flat_scores[selected]

    # NMS suppresses only lower-scoring boxes, so process score-sorted chunks and stop once the limit is reached.
    kept = np.empty(0, np.intp)
    end = 0
    while end < len(rows) and len(kept) < compute_detection_limit(scores[kept], window.tile_count):
        start = end
        end = min(start + max(MIN_NMS_CHUNK, 4 * len(kept)), len(rows))
        chunk = np.append(kept, np.arange(start, end))
        kept = chunk[_run_class_nms(boxes[rows[chunk]], scores[chunk], labels[chunk], nms_iou)]
    kept = kept[: compute_detection_limit(scores[kept], window.tile_count)]
    return Detections(boxes[rows[kept]].astype(np.float32), scores[kept], labels[kept], predictors[rows[kept]])


def merge_windows(
    windows: Sequence[Window], window_detections: Sequence[Detections], min_score: float, multi_label: bool = True
) -> MergedDetections:
    """Return the detections of one image, from the result of `suppress_candidates` for each of its windows.

    With `multi_label`, which AP needs, an object keeps a box for each class that reaches `min_score`.
    """
    parts = []
    limit_scores = []
    for window, part in zip(windows, window_detections, strict=True):
        if len(part.scores) == compute_detection_limit(part.scores, window.tile_count) and part.scores[-1] >= min_score:
            limit_scores.append(float(part.scores[-1]))
        parts.append(part._replace(boxes=part.boxes + np.tile(window.box[:2], 2).astype(np.float32)))
    detections = parts[0]
    if len(parts) > 1:
        detections = join_detections(windows, parts)
        detections = detections.take(detections.scores >= min_score)
    if not multi_label:
        detections = detections.take(find_class_alternatives(*detections[:3]) < 0)
    return MergedDetections(detections, max(limit_scores, default=None))


def _run_class_nms(
    boxes: NDArray[np.float64], scores: NDArray[np.float32], labels: NDArray[np.intp], nms_iou: float
) -> NDArray[np.bool_]:
    """Return the mask of boxes that NMS keeps. NMS is quadratic, so one call for each class is faster than one."""
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    is_kept = np.zeros(len(boxes), bool)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        kept = cv2.dnn.NMSBoxes(rectangles[rows].tolist(), scores[rows].tolist(), 0, nms_iou)
        is_kept[rows[list(kept)]] = True
    return is_kept
