"""How well detections count the objects of each class, and the threshold at which each class is counted best."""

from typing import NamedTuple

import numpy as np

from detector.evaluation.curves import select_best_step
from detector.evaluation.error_analysis import MatchResult, Verdict
from detector.evaluation.evalset import Floats, Ints, Mask

# A threshold that is fitted to fewer objects is mostly noise, so such a class keeps the common threshold.
MIN_CLASS_OBJECTS = 10


class ClassCurves(NamedTuple):
    """Values for C classes at T thresholds. Detections on difficult boxes and on crowds are not counted."""

    objects: Ints  # (C,)
    detected: Ints  # (C, T)
    f1: Floats  # (C, T)
    count_error: Floats  # (C, T) the mean absolute difference between an image's detection and object counts

    def choose_f1_step(self, label: int) -> int | None:
        """Return the index of the threshold with the highest F1, or None if the class gives too little evidence."""
        return select_best_step(self.f1[label]) if self._has_evidence(label) else None

    def choose_count_step(self, label: int) -> int | None:
        """Return the index of the threshold at which the total count is closest to the number of objects.

        The lowest error per image is not the criterion, because for a rare class it is reached by detecting nothing.
        """
        if not self._has_evidence(label):
            return None
        return select_best_step(-np.abs(self.detected[label] - self.objects[label]))

    def _has_evidence(self, label: int) -> bool:
        return bool(self.objects[label] >= MIN_CLASS_OBJECTS and self.f1[label, 1:].any())


def sweep_class_thresholds(matches: MatchResult, thresholds: Floats) -> ClassCurves:
    """Compute each class's curves at the ascending `thresholds`, of which the first is at most the lowest score."""
    evalset = matches.evalset
    is_counted = matches.verdicts != Verdict.IGNORED
    detections = evalset.detections.take(is_counted)
    truth = evalset.truth.take(evalset.truth.counted)
    shape = len(evalset.classes), len(thresholds)
    cells = detections.labels * shape[1] + np.searchsorted(thresholds, detections.scores, side="right") - 1

    def count_at_thresholds(rows: Mask | slice) -> Ints:
        counts = np.bincount(cells[rows], minlength=shape[0] * shape[1]).reshape(shape)
        return counts[:, ::-1].cumsum(axis=1)[:, ::-1]

    # In order of score, a detection lowers its image's count error by 1 until the image has as many detections of the
    # class as objects. Each later one raises it by 1.
    detection_keys = detections.images * shape[0] + detections.labels
    order = np.argsort(detection_keys, kind="stable")
    sorted_keys = detection_keys[order]
    truth_keys = np.sort(truth.images * shape[0] + truth.labels)
    object_counts = np.searchsorted(truth_keys, sorted_keys, side="right") - np.searchsorted(truth_keys, sorted_keys)
    is_surplus = np.empty(len(order), bool)
    is_surplus[order] = np.arange(len(order)) - np.searchsorted(sorted_keys, sorted_keys) >= object_counts

    objects = evalset.count_objects_per_class()
    detected = count_at_thresholds(slice(None))
    absolute_errors = objects[:, None] - detected + 2 * count_at_thresholds(is_surplus)
    f1 = 2 * count_at_thresholds(matches.is_correct[is_counted]) / np.maximum(detected + objects[:, None], 1)
    return ClassCurves(objects, detected, f1, absolute_errors / max(len(evalset.images), 1))
