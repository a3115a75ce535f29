"""COCO AP under many weightings of the images. Detections are matched once, and each weighting only recounts them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from detector.evaluation.coco import COCO_MAX_DETECTIONS, is_crowded
from detector.evaluation.evalset import EvalSet, Floats, Ints, Mask, Pairs, find_overlaps
from detector.evaluation.greedy_matching import select_greedy_matches

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_LEVELS = np.linspace(0, 1, 101)
# COCO's size bands in square pixels. Both ends belong to a band.
AREA_RANGES = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}
BIN_COUNT = 24  # points on each weighted precision-recall curve

Weights = NDArray[np.float32]  # (groups, weightings) how many times each group of images is counted


class RankedClass(NamedTuple):
    """The n detections of one class in one size band, highest score first, and their outcomes at each IoU."""

    is_correct: Mask  # (10, n)
    is_counted: Mask  # (10, n) false where the detection matches an ignored box, or is unmatched and outside the band
    detection_groups: Ints  # (n,)
    object_groups: Ints  # (objects,) never empty

    def compute_ap(self) -> float:
        """Return COCO's AP: the interpolated precision at 101 recall levels, averaged over them and the IoUs."""
        total = 0.0
        for is_correct, is_counted in zip(self.is_correct, self.is_counted, strict=True):
            ranks = np.flatnonzero(is_correct[is_counted]) + 1
            correct_counts = np.arange(1, len(ranks) + 1)
            envelope = np.maximum.accumulate(np.append(correct_counts / ranks, 0)[::-1])[::-1]
            total += envelope[np.searchsorted(correct_counts / len(self.object_groups), RECALL_LEVELS)].mean()
        return total / len(IOU_THRESHOLDS)

    def compute_weighted_aps(self, weights: Weights) -> Floats:
        """Return the (weightings,) areas under the precision envelope, with NaN where no object has any weight.

        The ranking is divided into bins with equal numbers of correct detections, so that the cost for each weighting
        is one sparse product. The result is close to COCO's AP, and serves to measure how much that varies.
        """
        groups, object_counts = np.unique(self.object_groups, return_counts=True)
        object_weights = object_counts.astype(np.float32) @ weights[groups]
        areas = np.zeros(weights.shape[1])
        if (correct_rows := np.flatnonzero(self.is_correct.any(axis=0))).size:
            last_rows = np.unique(correct_rows[np.arange(1, BIN_COUNT + 1) * len(correct_rows) // BIN_COUNT - 1])
            sums = (self._count_by_bin(last_rows, len(weights)) @ weights).reshape(len(last_rows), -1, weights.shape[1])
            correct, corrections, baseline = np.split(sums, [len(IOU_THRESHOLDS), 2 * len(IOU_THRESHOLDS)], axis=1)
            precisions = _accumulate(np.add, correct) / np.maximum(_accumulate(np.add, baseline + corrections), 1)
            envelope = _accumulate(np.maximum, precisions[::-1])[::-1]
            areas = np.einsum("btw,btw->w", correct, envelope) / len(IOU_THRESHOLDS)
        return np.divide(areas, object_weights, out=np.full(len(areas), np.nan), where=object_weights > 0)

    def _count_by_bin(self, last_rows: Ints, group_count: int) -> csr_array:
        """Return the (bins * 21, groups) counts. Bin i ends with the detection `last_rows[i]`.

        A bin has 10 rows of correct detections, 10 of corrections, and 1 baseline: the detections counted at the first
        IoU. Those counted at another IoU are the baseline plus its correction, which is zero for most detections.
        """
        stop = last_rows[-1] + 1
        is_counted = self.is_counted[:, :stop].view(np.int8)
        counts = np.vstack([self.is_correct[:, :stop].view(np.int8), is_counted - is_counted[0], is_counted[:1]])
        channels, rows = np.divmod(np.flatnonzero(counts != 0), stop)
        bins = np.repeat(np.arange(len(last_rows)), np.diff(last_rows, prepend=-1))
        coordinates = bins[rows] * len(counts) + channels, self.detection_groups[rows]
        shape = len(last_rows) * len(counts), group_count
        return csr_array((counts[channels, rows].astype(np.float32), coordinates), shape=shape)


def rank_classes(evalset: EvalSet, groups: Ints) -> Iterator[tuple[str, int, RankedClass]]:
    """Yield the size band, the label and the ranking of each class with objects in a band, matched by COCO's rules.

    `groups` is the (images,) group index of each image of `evalset`.
    """
    detections = evalset.detections
    truth = evalset.truth
    pairs = find_overlaps(detections, truth, IOU_THRESHOLDS[0])
    is_scored = _find_scored_detections(evalset)
    pairs = pairs.take(evalset.has_same_class(pairs) & is_scored[pairs.detections])
    pairs = pairs.take(np.lexsort((-pairs.truth, -pairs.ious, pairs.detections)))
    order = np.argsort(-detections.scores, kind="stable")
    order = order[is_scored[order]]
    order = order[np.argsort(detections.labels[order], kind="stable")]
    bounds = np.searchsorted(detections.labels[order], np.arange(len(evalset.classes) + 1))
    positions = np.zeros(len(detections), np.int64)
    positions[order] = np.arange(len(order))
    detection_areas = detections.to_xywh()[:, 2:].prod(axis=1)[order]
    detection_groups = groups[detections.images[order]]
    for band, (min_area, max_area) in AREA_RANGES.items():
        is_object = truth.counted & (truth.areas >= min_area) & (truth.areas <= max_area)
        is_in_band = (detection_areas >= min_area) & (detection_areas <= max_area)
        is_correct = np.zeros((len(IOU_THRESHOLDS), len(order)), bool)
        is_counted = np.tile(is_in_band, (len(IOU_THRESHOLDS), 1))
        for index, matches in enumerate(_match_at_each_iou(pairs, is_object, ~truth.counted)):
            is_correct[index, positions[matches.detections]] = is_object[matches.truth]
            is_counted[index, positions[matches.detections]] = is_object[matches.truth]
        is_relevant = is_counted.any(axis=0)
        object_labels = truth.labels[is_object]
        object_groups = groups[truth.images[is_object]]
        for label in np.unique(object_labels).tolist():
            rows = bounds[label] + np.flatnonzero(is_relevant[bounds[label] : bounds[label + 1]])
            outcomes = is_correct.take(rows, axis=1), is_counted.take(rows, axis=1)
            yield band, label, RankedClass(*outcomes, detection_groups[rows], object_groups[object_labels == label])


def _find_scored_detections(evalset: EvalSet) -> Mask:
    """Return which detections are within COCO's limit for each image and class."""
    detections = evalset.detections
    is_scored = np.ones(len(detections), bool)
    if np.bincount(detections.images).max(initial=0) > COCO_MAX_DETECTIONS and not is_crowded(evalset):
        keys = detections.images * len(evalset.classes) + detections.labels
        order = np.argsort(keys, kind="stable")
        is_scored[order[COCO_MAX_DETECTIONS:]] = keys[order[COCO_MAX_DETECTIONS:]] != keys[order[:-COCO_MAX_DETECTIONS]]
    return is_scored


def _match_at_each_iou(pairs: Pairs, is_object: Mask, is_reusable: Mask) -> Iterator[Pairs]:
    """Yield the matches at each IoU. `pairs` is in order of detection, then of preference.

    A detection prefers an object of the band to any other box. A crowd or a difficult box can match many detections.
    """
    pairs = pairs.take(np.argsort(2 * pairs.detections + ~is_object[pairs.truth], kind="stable"))
    targets = np.where(is_reusable[pairs.truth], len(is_object) + np.arange(len(pairs.truth)), pairs.truth)
    for iou in IOU_THRESHOLDS:
        rows = np.flatnonzero(pairs.ious >= iou)
        yield pairs.take(rows[select_greedy_matches(pairs.detections[rows], targets[rows])])


def _accumulate(operation: np.ufunc, values: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return `operation.accumulate(values)`, which NumPy computes several times slower along the first axis."""
    result = values.copy()
    for index in range(1, len(result)):
        operation(result[index - 1], result[index], out=result[index])
    return result
