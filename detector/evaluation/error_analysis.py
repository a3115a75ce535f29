"""Matches detections to objects, and gives each false positive an error type."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from detector.evaluation.evalset import EvalSet, Floats, Ints, Mask, Pairs
from detector.evaluation.greedy_matching import select_greedy_matches

NEARBY_IOU = 0.1


class Verdict(IntEnum):
    CORRECT = 0
    IGNORED = 1  # it matches a difficult box or a crowd
    DUPLICATE = 2  # its object has a higher-scoring detection of the same class
    WRONG_CLASS = 3  # it matches an object of another class
    POOR_BOX = 4  # it overlaps an object of its class, below the IoU threshold
    BACKGROUND = 5


MISSED = len(Verdict)
KINDS = {verdict.name.lower(): verdict.value for verdict in Verdict} | {"missed": MISSED}
ERRORS = tuple(name for name, kind in KINDS.items() if kind > Verdict.IGNORED)


class Outcomes(NamedTuple):
    """The table at one score threshold from which every error count and the confusion matrix are computed.

    It has one row for each detection that is not ignored, and one for each missed object.
    """

    images: Ints
    kinds: Ints  # a Verdict, or MISSED
    actual: Ints  # the object's class, or the number of classes if the row has no object
    detected: Ints  # the detection's class, likewise
    predictors: Ints  # -1 for a missed object
    is_false_negative: Mask  # true in exactly one row for each object without a correct detection
    detection_rows: Ints  # the row in the detection table, or -1 for a missed object
    truth_rows: Ints  # the row in the ground-truth table, or -1 if the row has no object

    def count_errors(self, rows: Mask | slice = slice(None)) -> dict[str, int]:
        counts = np.bincount(self.kinds[rows], minlength=len(KINDS))
        return {name: int(counts[KINDS[name]]) for name in ERRORS}


@dataclass(frozen=True)
class MatchResult:
    """The verdicts at one IoU. Detections are matched in order of score, so they hold at every score threshold."""

    evalset: EvalSet
    verdicts: Ints  # (detections,) Verdict
    targets: Ints  # (detections,) the ground-truth row that the verdict refers to, or -1
    ious: Floats  # (detections,) with that box
    match_scores: Floats  # (ground-truth boxes,) the score of its correct detection, or -inf

    @property
    def is_correct(self) -> Mask:
        return self.verdicts == Verdict.CORRECT

    @property
    def is_error(self) -> Mask:
        return self.verdicts > Verdict.IGNORED

    def is_counted(self, min_score: float) -> Mask:
        """Return for each detection whether it reaches `min_score` and is not ignored."""
        return (self.evalset.detections.scores >= min_score) & (self.verdicts != Verdict.IGNORED)

    def list_outcomes(self, min_score: float) -> Outcomes:
        """An object without a correct detection is missed, unless a detection of another class matches it."""
        truth = self.evalset.truth
        detections = self.evalset.detections.take(is_counted := self.is_counted(min_score))
        kinds = self.verdicts[is_counted]
        targets = self.targets[is_counted]
        no_class = len(self.evalset.classes)
        has_object = (kinds == Verdict.CORRECT) | (kinds == Verdict.WRONG_CLASS)
        actual = np.full(len(detections), no_class)
        actual[has_object] = truth.labels[targets[has_object]]

        confused_rows = np.flatnonzero(kinds == Verdict.WRONG_CLASS)
        confused_objects, first_positions = np.unique(targets[confused_rows], return_index=True)
        is_false_negative = np.zeros(len(detections), bool)
        is_false_negative[confused_rows[first_positions]] = self.match_scores[confused_objects] < min_score

        is_missed = truth.counted
        is_missed[targets[has_object]] = False
        missed = truth.take(is_missed)
        return Outcomes(
            images=np.concatenate([detections.images, missed.images]),
            kinds=np.concatenate([kinds, np.full(len(missed), MISSED)]),
            actual=np.concatenate([actual, missed.labels]),
            detected=np.concatenate([detections.labels, np.full(len(missed), no_class)]),
            predictors=np.concatenate([detections.predictors, np.full(len(missed), -1)]),
            is_false_negative=np.concatenate([is_false_negative, np.ones(len(missed), bool)]),
            detection_rows=np.concatenate([np.flatnonzero(is_counted), np.full(len(missed), -1)]),
            truth_rows=np.concatenate([np.where(has_object, targets, -1), np.flatnonzero(is_missed)]),
        )


def match_detections(evalset: EvalSet, pairs: Pairs, iou: float) -> MatchResult:
    """Match by COCO's rule. To tell poor boxes from background, `pairs` must include IoUs down to NEARBY_IOU."""
    detections = evalset.detections
    verdicts = np.full(len(detections), Verdict.BACKGROUND.value)
    targets = np.full(len(detections), -1)
    ious = np.zeros(len(detections))
    is_same_class = evalset.has_same_class(pairs)
    reaches_iou = pairs.ious >= iou
    is_counted = evalset.truth.counted[pairs.truth]
    candidates = pairs.take(is_same_class & reaches_iou & is_counted)
    matches = _match_greedily(candidates)
    # Each verdict overrides those before it.
    for verdict, selected in (
        (Verdict.POOR_BOX, pairs.take(is_same_class & ~reaches_iou).select_best()),
        (Verdict.WRONG_CLASS, pairs.take(~is_same_class & reaches_iou & is_counted).select_best()),
        (Verdict.DUPLICATE, candidates.select_best()),
        (Verdict.IGNORED, pairs.take(is_same_class & reaches_iou & ~is_counted).select_best()),
        (Verdict.CORRECT, matches),
    ):
        verdicts[selected.detections] = verdict
        targets[selected.detections] = selected.truth
        ious[selected.detections] = selected.ious
    # An object counts once for each class that it is confused with.
    confused_rows = np.flatnonzero(verdicts == Verdict.WRONG_CLASS)
    confusion_keys = targets[confused_rows] * len(evalset.classes) + detections.labels[confused_rows]
    verdicts[np.delete(confused_rows, np.unique(confusion_keys, return_index=True)[1])] = Verdict.DUPLICATE
    match_scores = np.full(len(evalset.truth), -np.inf)
    match_scores[matches.truth] = detections.scores[matches.detections]
    return MatchResult(evalset, verdicts, targets, ious, match_scores)


def _match_greedily(pairs: Pairs) -> Pairs:
    """Give each detection in turn the free object with the highest IoU. A tie goes to the last, as in pycocotools."""
    pairs = pairs.take(np.lexsort((-pairs.truth, -pairs.ious, pairs.detections)))
    return pairs.take(select_greedy_matches(pairs.detections, pairs.truth))
