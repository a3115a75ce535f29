"""Precision and recall as functions of the score threshold."""

from typing import NamedTuple

import numpy as np

from detector.evaluation.error_analysis import MatchResult
from detector.evaluation.evalset import Floats, Ints, Mask

STEP_COUNT = 100
FALLBACK_STEP = 25


class ThresholdCurve(NamedTuple):
    """One value for each threshold, over all classes together. Precision is NaN where there is no detection."""

    score: Floats
    precision: Floats
    recall: Floats
    f1: Floats

    def find_best_step(self) -> int:
        """Return the step with the highest F1."""
        return select_best_step(self.f1) if self.f1[1:].any() else FALLBACK_STEP


def select_best_step(values: Floats | Ints) -> int:
    """Return the step with the highest value, other than step 0, which filters nothing. The middle one wins a tie."""
    steps = np.flatnonzero(values[1:] == values[1:].max()) + 1
    return int(steps[len(steps) // 2])


def sweep_thresholds(matches: MatchResult) -> ThresholdCurve:
    """Sweep from 0 to 1, or over the scores' range if it is wider, as that of percentages and logits is."""
    scores = matches.evalset.detections.scores
    thresholds = np.linspace(np.floor(scores.min(initial=0)), np.ceil(scores.max(initial=1)), STEP_COUNT + 1).round(2)

    def count_at_thresholds(rows: Mask) -> Floats:
        return rows.sum() - np.searchsorted(np.sort(scores[rows]), thresholds).astype(np.float64)

    object_count = int(matches.evalset.truth.counted.sum())
    correct_counts = count_at_thresholds(matches.is_correct)
    detection_counts = correct_counts + count_at_thresholds(matches.is_error)
    return ThresholdCurve(
        score=thresholds,
        precision=np.where(detection_counts > 0, correct_counts / np.maximum(detection_counts, 1), np.nan),
        recall=correct_counts / max(object_count, 1),
        f1=2 * correct_counts / np.maximum(detection_counts + object_count, 1),
    )
