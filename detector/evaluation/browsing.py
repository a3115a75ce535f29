"""The error browser's queries: which images have a kind of error, and the verdicts within one image."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from detector.data.dataset import Flag
from detector.evaluation.error_analysis import KINDS, MISSED, NEARBY_IOU, MatchResult, Verdict, match_detections
from detector.evaluation.evalset import EvalSet, Ints, Mask, find_overlaps, to_records

IOU_STEPS = [step / 20 for step in range(2, 20)]


@dataclass(frozen=True)
class OutcomeFilter:
    """An outcome must meet every condition that is not None."""

    label: int | None = None
    error: str | None = None  # one of error_analysis.ERRORS
    cell: tuple[int, int] | None = None  # the actual and detected class; the number of classes means no box
    predictor: int | None = None


class ImageCounts(NamedTuple):
    """Counts for each image, within the filter's class and predictor."""

    tp: Ints
    fp: Ints
    fn: Ints
    hits: Ints  # the outcomes that match the filter's cell and error, or all errors if it has neither
    selected: Ints  # the images that match the filter, those with the most errors first
    errors: dict[str, int]  # the count of each error type, over all images


def count_per_image(
    matches: MatchResult, min_score: float, outcome_filter: OutcomeFilter, positions: Ints | None = None
) -> ImageCounts:
    """Count the outcomes of the images at `positions`, in that order, or by default of all images."""
    outcomes = matches.list_outcomes(min_score)
    image_count = len(matches.evalset.images)
    counted_positions = np.arange(image_count) if positions is None else positions

    def count_rows(rows: Mask) -> Ints:
        return np.bincount(outcomes.images[rows], minlength=image_count)[counted_positions]

    in_scope = np.isin(outcomes.images, counted_positions)
    if outcome_filter.predictor is not None:
        in_scope &= outcomes.predictors == outcome_filter.predictor
    object_in_scope, detection_in_scope = (
        in_scope if outcome_filter.label is None else in_scope & (labels == outcome_filter.label)
        for labels in (outcomes.actual, outcomes.detected)
    )
    in_scope = object_in_scope | detection_in_scope
    tp = count_rows(detection_in_scope & (outcomes.kinds == Verdict.CORRECT))
    fp = count_rows(detection_in_scope & (outcomes.kinds != Verdict.CORRECT) & (outcomes.kinds != MISSED))
    fn = count_rows(object_in_scope & outcomes.is_false_negative)
    is_match = in_scope.copy()
    if outcome_filter.error:
        is_match &= outcomes.kinds == KINDS[outcome_filter.error]
    if outcome_filter.cell:
        is_match &= (outcomes.actual == outcome_filter.cell[0]) & (outcomes.detected == outcome_filter.cell[1])
    hits = count_rows(is_match) if outcome_filter.error or outcome_filter.cell else fp + fn
    order = np.lexsort((tp, -fp - fn, -hits))
    selected = order if outcome_filter == OutcomeFilter() else order[count_rows(is_match)[order] > 0]
    return ImageCounts(tp, fp, fn, hits, selected, outcomes.count_errors(in_scope))


def describe_image(evalset: EvalSet, position: int) -> dict[str, Any]:
    """Return one image's verdicts at each of IOU_STEPS, so that a page can change both thresholds without a request."""
    evalset = evalset.only(position).drop_class_alternatives()
    truth = evalset.truth
    detections = evalset.detections
    pairs = find_overlaps(detections, truth, NEARBY_IOU)
    results = [match_detections(evalset, pairs, iou) for iou in IOU_STEPS]
    match_scores = np.column_stack([result.match_scores for result in results]).tolist()
    truth_columns = {
        "box": truth.boxes.round(1).tolist(),
        "label": [evalset.classes[label] for label in truth.labels.tolist()],
        "flag": [Flag(flag).name.lower() for flag in truth.flags.tolist()],
        "found_at": [[None if score == -np.inf else score for score in row] for row in match_scores],
    }
    detection_columns = {
        "box": detections.boxes.round(1).tolist(),
        "label": [evalset.classes[label] for label in detections.labels.tolist()],
        "score": detections.scores.tolist(),
        "predictor": detections.predictors.tolist(),
        "verdict": np.column_stack([result.verdicts for result in results]).tolist(),
        "iou": np.column_stack([result.ious for result in results]).round(2).tolist(),
        "target": np.column_stack([result.targets for result in results]).tolist(),
    }
    return {
        "ious": IOU_STEPS,
        "verdicts": [verdict.name.lower() for verdict in Verdict],
        "truth": to_records(truth_columns),
        "detections": to_records(detection_columns),
    }
