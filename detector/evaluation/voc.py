"""Pascal VOC average precision, by the rules of its development kit."""

import numpy as np

from detector.data.dataset import Flag
from detector.evaluation.evalset import EvalSet, Floats, Mask, find_overlaps


def compute_average_precisions(evalset: EvalSet, iou: float = 0.5) -> tuple[Floats, Floats]:
    """Return each class's all-point AP (since VOC 2010) and 11-point AP (VOC 2007), or -1 if it has no objects."""
    is_correct, is_ignored = _match(evalset, iou)
    detections = evalset.detections
    object_counts = evalset.count_objects_per_class()
    rows = np.flatnonzero(~is_ignored)
    rows = rows[np.argsort(detections.labels[rows], kind="stable")]
    rows_by_class = np.split(rows, np.searchsorted(detections.labels[rows], np.arange(1, len(object_counts))))
    results = np.full((2, len(object_counts)), -1.0)
    for label in np.flatnonzero(object_counts):
        ranked_rows = rows_by_class[label][np.argsort(-detections.scores[rows_by_class[label]], kind="stable")]
        results[:, label] = _integrate_precision(is_correct[ranked_rows], object_counts[label])
    return results[0], results[1]


def _match(evalset: EvalSet, iou: float) -> tuple[Mask, Mask]:
    """Unlike in COCO, a detection can match only the object with the highest IoU, even if that one is taken."""
    pairs = find_overlaps(evalset.detections, evalset.truth, iou, inclusive=True)
    pairs = pairs.take(evalset.has_same_class(pairs))
    # A detection inside a crowd has an IoU of 1 with it, which would exceed the IoU with its own object.
    is_crowd = evalset.truth.flags[pairs.truth] == Flag.CROWD
    best_pairs = pairs.take(~is_crowd).select_best()
    is_counted = evalset.truth.counted[best_pairs.truth]
    is_correct = np.zeros(len(evalset.detections), bool)
    is_correct[best_pairs.detections[is_counted][np.unique(best_pairs.truth[is_counted], return_index=True)[1]]] = True
    is_ignored = np.zeros(len(evalset.detections), bool)
    is_ignored[best_pairs.detections[~is_counted]] = True
    is_ignored[pairs.detections[is_crowd]] = True
    return is_correct, is_ignored & ~is_correct


def _integrate_precision(is_correct: Mask, object_count: int) -> tuple[float, float]:
    """Return the all-point and 11-point AP. `is_correct` is sorted by descending score."""
    precision = np.arange(1, is_correct.sum() + 1) / (np.flatnonzero(is_correct) + 1)
    envelope = np.zeros(object_count)  # the highest precision with at least 1, 2, ... objects detected
    envelope[: len(precision)] = np.maximum.accumulate(precision[::-1])[::-1]
    required_counts = -(-np.arange(11) * object_count // 10)  # in integers, since 3 * 0.1 > 0.3
    return float(envelope.mean()), float(envelope[np.maximum(required_counts - 1, 0)].mean())
