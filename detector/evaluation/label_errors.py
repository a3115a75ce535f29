"""Ranks the likely errors in a dataset's labels by how strongly a model's detections disagree with them.

A model partly memorises the errors in its training images, so it disagrees with them only weakly. It also agrees more
strongly with the correct labels there. Each disagreement is therefore compared with a baseline, which is calibrated
separately for training images and for held-out ones. With fixed baselines, an image's issues depend on that image only.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from detector.data.dataset import SPLITS, Dataset
from detector.evaluation.evalset import EvalSet, Floats
from detector.evaluation.label_evidence import (
    MIN_SCORE,
    Evidence,
    LabelEvidence,
    UnmatchedClusters,
    measure_evidence,
    split_evalset,
)

IssueKind = Literal["wrong_class", "missing_box", "loose_box", "box_on_nothing"]
Partition = Literal["train", "held_out"]

BASELINE_QUANTILE = 0.95  # of the disagreements; correct labels are assumed to reach it
CLASS_BASELINE_QUANTILE = 0.75  # lower, because one error is a large fraction of a rare class
MIN_CLASS_BOX_COUNT = 8  # for a class to have a baseline of its own
BASELINE_MARGIN = 0.05
# If over 5% of the labels have one kind of error, BASELINE_QUANTILE is itself an error, and would hide all of them.
MAX_BASELINE = 0.7  # for wrong classes and missing boxes, whose disagreement is at most 1
# Below this recall, an undetected box is more likely the model's error than the label's.
MIN_RECALL_FOR_DELETION = 0.75
MIN_ISSUE_SCORE = 0.5
_BOX_KINDS: tuple[IssueKind, ...] = ("wrong_class", "loose_box", "box_on_nothing")


class LabelIssue(NamedTuple):
    """A likely label error. The field names are JSON keys of the command and the API."""

    image: int  # index into the dataset
    kind: IssueKind
    box: list[float]  # the labelled box, or the detected one for a missing box
    label: str | None  # None for a missing box
    suggested: str | None  # the suggested class; None for a box on nothing
    score: float  # 0.5 at the baseline, and approaching 1 far above it
    row: int | None  # the label's index among the boxes of its image
    suggested_box: list[float] | None


class Calibration(msgspec.Struct, frozen=True):
    """The statistics of one partition that its disagreements are compared with."""

    median_strength: float  # of the clusters that match a label
    median_support: float
    missing_box_baseline: float
    # A baseline for each of _BOX_KINDS, by class name. A class that the model never detects is absent, and not judged.
    class_baselines: dict[str, list[float]]


def find_label_issues(dataset: Dataset, evalset: EvalSet) -> list[LabelIssue]:
    """Return the issues in descending order of score. The labels are those of `dataset`, not those in `evalset`."""
    evidence = collect_evidence(dataset, [evalset])
    return rank_issues(evidence, calibrate_baselines(evidence, dataset.classes), dataset.classes)


def collect_evidence(dataset: Dataset, evalsets: Iterable[EvalSet]) -> dict[Partition, Evidence]:
    """Compare the detections in `evalsets` with the labels of `dataset`. Unlabelled images are skipped."""
    parts: dict[Partition, list[Evidence]] = defaultdict(list)
    for chunk in (chunk for evalset in evalsets for chunk in split_evalset(evalset)):
        is_train = dataset.splits[chunk.images] == SPLITS.index("train")
        masks: dict[Partition, NDArray[np.bool_]] = {"train": is_train, "held_out": ~is_train}
        for partition, mask in masks.items():
            positions = np.flatnonzero(mask & dataset.labelled[chunk.images])
            if len(positions):
                parts[partition].append(measure_evidence(chunk.with_current_labels(dataset, positions)))
    return {partition: Evidence.concatenate(parts[partition]) for partition in sorted(parts, reverse=True)}


def calibrate_baselines(evidence: Mapping[Partition, Evidence], classes: list[str]) -> dict[Partition, Calibration]:
    """Return a calibration for each partition in which at least one detection matches a label."""
    return {
        partition: _calibrate_partition(part, classes)
        for partition, part in evidence.items()
        if part.ground_truth.cluster_strengths.any()
    }


def rank_issues(
    evidence: Mapping[Partition, Evidence], calibrations: Mapping[Partition, Calibration], classes: list[str]
) -> list[LabelIssue]:
    """Return the issues in descending order of score. `evidence` may cover fewer images than the calibration did."""
    issues: list[LabelIssue] = []
    for partition, part in evidence.items():
        if calibration := calibrations.get(partition):
            issues += _list_box_issues(part.ground_truth, calibration, classes)
            issues += _list_missing_boxes(part.unmatched, calibration, classes)
    return sorted(issues, key=lambda issue: -issue.score)


def _calibrate_partition(evidence: Evidence, classes: list[str]) -> Calibration:
    ground_truth = evidence.ground_truth
    median_strength = float(np.median(ground_truth.cluster_strengths[ground_truth.cluster_strengths > 0]))
    median_support = max(float(np.median(ground_truth.support_scores)), MIN_SCORE)

    # Use as many candidates as there are labels, so that the quantile means the same as for the other kinds.
    label_count = len(ground_truth.labels)
    missing = np.append(_compute_missing_disagreements(evidence.unmatched, median_strength), np.zeros(label_count))
    missing_box_baseline = min(float(np.quantile(np.sort(missing)[-label_count:], BASELINE_QUANTILE)), MAX_BASELINE)

    is_judged = ground_truth.is_counted & np.isin(ground_truth.labels, evidence.detected_labels)
    labels = ground_truth.labels[is_judged]
    disagreements = _compute_box_disagreements(ground_truth, median_strength, median_support)[is_judged]
    overall = np.quantile(disagreements, BASELINE_QUANTILE, axis=0) if len(labels) else np.zeros(len(_BOX_KINDS))
    is_detected = _find_detected_labels(ground_truth.cluster_strengths[is_judged], evidence.unmatched.strengths)
    baselines = dict.fromkeys(evidence.detected_labels.tolist(), _limit_baselines(overall, is_detected))
    for label in np.flatnonzero(np.bincount(labels) >= MIN_CLASS_BOX_COUNT).tolist():
        in_class = np.quantile(disagreements[labels == label], CLASS_BASELINE_QUANTILE, axis=0)
        baselines[label] = _limit_baselines(np.maximum(overall, in_class), is_detected[labels == label])
    class_baselines = {classes[label]: values for label, values in baselines.items()}
    return Calibration(median_strength, median_support, missing_box_baseline, class_baselines)


def _find_detected_labels(matched_strengths: Floats, unmatched_strengths: Floats) -> NDArray[np.bool_]:
    """Return the (n,) mask of labels whose cluster reaches the strength threshold with the best F1."""
    thresholds = np.sort(matched_strengths[matched_strengths > 0])
    if not len(thresholds):
        return np.zeros(len(matched_strengths), bool)
    true_positives = len(thresholds) - np.searchsorted(thresholds, thresholds)
    false_positives = len(unmatched_strengths) - np.searchsorted(np.sort(unmatched_strengths), thresholds)
    f1 = 2 * true_positives / (true_positives + false_positives + len(matched_strengths))
    return np.asarray(matched_strengths >= thresholds[f1.argmax()])


def _limit_baselines(baselines: Floats, is_detected: NDArray[np.bool_]) -> list[float]:
    """Apply MAX_BASELINE and MIN_RECALL_FOR_DELETION to the (3,) baselines of _BOX_KINDS."""
    wrong_class, loose_box, box_on_nothing = baselines.tolist()
    if is_detected.sum() < MIN_RECALL_FOR_DELETION * len(is_detected):
        box_on_nothing = 1.0  # no disagreement of this kind exceeds it
    return [min(wrong_class, MAX_BASELINE), loose_box, box_on_nothing]


def _compute_box_disagreements(evidence: LabelEvidence, median_strength: float, median_support: float) -> Floats:
    """Return the (n, 3) disagreement of each label, with a column for each of _BOX_KINDS."""
    strengths = np.minimum(evidence.cluster_strengths / median_strength, 1)
    supports = np.minimum(evidence.support_scores / median_support, 1)
    # The share is cubed because a similar class often scores almost as high as the correct one.
    wrong_class = evidence.rival_shares**3 * strengths
    loose_box = 3 * (1 - evidence.cluster_ious) ** 2 * strengths
    # Occlusion lowers it because a model often misses an object behind another.
    box_on_nothing = (1 - np.maximum(strengths, supports)) ** 4 * (1 - evidence.occlusions) ** 2
    return np.column_stack([wrong_class, loose_box, box_on_nothing])


def _compute_missing_disagreements(clusters: UnmatchedClusters, median_strength: float) -> Floats:
    return np.minimum(clusters.strengths / median_strength, 1) * (1 - clusters.label_ious)


def _list_box_issues(evidence: LabelEvidence, calibration: Calibration, classes: list[str]) -> Iterator[LabelIssue]:
    never_reached = [np.inf] * len(_BOX_KINDS)
    baselines = np.array([calibration.class_baselines.get(name, never_reached) for name in classes])
    disagreements = _compute_box_disagreements(evidence, calibration.median_strength, calibration.median_support)
    scores = _compute_scores(disagreements, baselines.reshape(-1, len(_BOX_KINDS))[evidence.labels])
    for index in np.flatnonzero(evidence.is_counted & (scores.max(axis=1) > MIN_ISSUE_SCORE)):
        kind = _BOX_KINDS[scores[index].argmax()]
        box = _round_box(evidence.boxes[index])
        label = classes[evidence.labels[index]]
        suggested_class, suggested_box = {
            "wrong_class": (classes[evidence.rival_labels[index]], box),
            "loose_box": (label, _round_box(evidence.cluster_boxes[index])),
            "box_on_nothing": (None, None),
        }[kind]
        yield LabelIssue(
            image=int(evidence.image_indices[index]),
            kind=kind,
            box=box,
            label=label,
            suggested=suggested_class,
            score=float(scores[index].max()),
            row=int(evidence.rows[index]),
            suggested_box=suggested_box,
        )


def _list_missing_boxes(
    clusters: UnmatchedClusters, calibration: Calibration, classes: list[str]
) -> Iterator[LabelIssue]:
    disagreements = _compute_missing_disagreements(clusters, calibration.median_strength)
    scores = _compute_scores(disagreements, calibration.missing_box_baseline)
    for index in np.flatnonzero(scores > MIN_ISSUE_SCORE):
        box = _round_box(clusters.boxes[index])
        yield LabelIssue(
            image=int(clusters.image_indices[index]),
            kind="missing_box",
            box=box,
            label=None,
            suggested=classes[clusters.labels[index]],
            score=float(scores[index]),
            row=None,
            suggested_box=box,
        )


def _compute_scores(disagreements: Floats, baselines: Floats | float) -> Floats:
    return disagreements / (disagreements + baselines + BASELINE_MARGIN)


def _round_box(box: NDArray[np.floating]) -> list[float]:
    return [round(coordinate, 2) for coordinate in box.tolist()]
