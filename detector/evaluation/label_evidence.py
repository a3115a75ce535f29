"""Measures how a model's detections agree with the labels. Each value depends on one image only."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from detector.data.dataset import Flag
from detector.evaluation.evalset import DetectionTable, EvalSet, Floats, Ints, Mask, Pairs, find_overlaps

MIN_SCORE = 0.01
CLUSTER_IOU = 0.55  # detections that overlap this much belong to one object
MATCH_IOU = 0.2  # the minimum between a cluster and its label
SUPPORT_IOU = 0.4
MIN_OCCLUSION_IOU = 0.01
CROWD_OVERLAP = 0.5  # the fraction of a cluster inside a crowd region above which it needs no label
CHUNK_IMAGE_COUNT = 256  # bounds the memory that the pairs of overlapping detections take


@dataclass(frozen=True)
class _Table:
    image_indices: Ints  # (n,) index into the dataset

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(table, column.name) for table in tables]) for column in fields(cls)))


@dataclass(frozen=True)
class LabelEvidence(_Table):
    """Has one row for each ground-truth box. For a box that matches no cluster, strength and IoU are 0."""

    rows: Ints  # (n,) index among the boxes of its image
    boxes: Floats  # (n, 4) x1, y1, x2, y2
    labels: Ints  # (n,) index into the dataset's classes
    is_counted: Mask  # (n,) false for difficult boxes and crowd regions
    cluster_boxes: Floats  # (n, 4)
    cluster_strengths: Floats  # (n,)
    cluster_ious: Floats  # (n,)
    rival_labels: Ints  # (n,) the cluster's best class other than the label
    rival_shares: Floats  # (n,) rival score / (rival score + the label's score)
    support_scores: Floats  # (n,) the best score of the label's class near the box, in any cluster
    occlusions: Floats  # (n,) the largest IoU with another ground-truth box


@dataclass(frozen=True)
class UnmatchedClusters(_Table):
    """Has one row for each detected object that matches no label. There may be millions, hence the narrow dtypes."""

    boxes: NDArray[np.float32]  # (n, 4) x1, y1, x2, y2
    labels: NDArray[np.int32]  # (n,) index into the dataset's classes
    strengths: Floats  # (n,)
    label_ious: Floats  # (n,) the largest IoU with a ground-truth box


@dataclass(frozen=True)
class Evidence:
    ground_truth: LabelEvidence
    unmatched: UnmatchedClusters
    detected_labels: Ints  # the distinct classes among the detections

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            LabelEvidence.concatenate([part.ground_truth for part in parts]),
            UnmatchedClusters.concatenate([part.unmatched for part in parts]),
            np.unique(np.concatenate([part.detected_labels for part in parts])),
        )


@dataclass(frozen=True)
class DetectionClusters:
    """The detected objects. A cluster holds all detections of one object, of any class."""

    leaders: DetectionTable  # the highest-scoring detection of each cluster
    strengths: Floats  # (n,) the sum of the scores in each cluster
    members: DetectionTable  # every clustered detection; its `images` column holds the cluster index


def split_evalset(evalset: EvalSet) -> Iterator[EvalSet]:
    """Yield `evalset` in chunks of at most CHUNK_IMAGE_COUNT images."""
    for start in range(0, len(evalset.images), CHUNK_IMAGE_COUNT):
        stop = start + CHUNK_IMAGE_COUNT
        ground_truth = evalset.truth.take(slice(*np.searchsorted(evalset.truth.images, [start, stop])))
        detections = evalset.detections.take(slice(*np.searchsorted(evalset.detections.images, [start, stop])))
        yield EvalSet(
            evalset.classes,
            evalset.images[start:stop],
            replace(ground_truth, images=ground_truth.images - start),
            replace(detections, images=detections.images - start),
        )


def measure_evidence(evalset: EvalSet) -> Evidence:
    clusters = cluster_detections(evalset.detections)
    candidates = find_overlaps(clusters.leaders, evalset.truth, MATCH_IOU)
    matches = _match_greedily(candidates, clusters.strengths)
    return Evidence(
        _measure_labels(evalset, clusters, matches),
        _list_unmatched_clusters(evalset, clusters, candidates, matches),
        np.unique(evalset.detections.labels),
    )


def cluster_detections(detections: DetectionTable) -> DetectionClusters:
    """Group the detections that score at least MIN_SCORE around the best detection that each overlaps."""
    detections = detections.take(detections.scores >= MIN_SCORE)
    pairs = find_overlaps(detections, detections, CLUSTER_IOU)
    leader_rows = np.arange(len(detections))
    np.minimum.at(leader_rows, pairs.detections, pairs.truth)  # within an image, rows are in descending order of score
    is_leader = leader_rows == np.arange(len(detections))
    cluster_indices = (np.cumsum(is_leader) - 1)[leader_rows]
    members = replace(detections, images=cluster_indices).take(is_leader[leader_rows])
    return DetectionClusters(detections.take(is_leader), np.bincount(members.images, members.scores), members)


def _match_greedily(candidates: Pairs, strengths: Floats) -> Pairs:
    """Match clusters and labels one to one, in descending order of IoU times cluster strength."""
    candidates = candidates.take(np.argsort(-candidates.ious * strengths[candidates.detections], kind="stable"))
    rows_by_label: dict[int, int] = {}
    matched_clusters = set()
    for row, (cluster, label) in enumerate(zip(candidates.detections.tolist(), candidates.truth.tolist(), strict=True)):
        if label not in rows_by_label and cluster not in matched_clusters:
            rows_by_label[label] = row
            matched_clusters.add(cluster)
    return candidates.take(np.fromiter(rows_by_label.values(), np.int64))


def _measure_labels(evalset: EvalSet, clusters: DetectionClusters, matches: Pairs) -> LabelEvidence:
    ground_truth = evalset.truth
    evidence = LabelEvidence(
        image_indices=evalset.images[ground_truth.images],
        rows=np.arange(len(ground_truth)) - np.searchsorted(ground_truth.images, ground_truth.images),
        boxes=ground_truth.boxes,
        labels=ground_truth.labels,
        is_counted=ground_truth.counted,
        cluster_boxes=ground_truth.boxes.copy(),
        cluster_strengths=np.zeros(len(ground_truth)),
        cluster_ious=np.zeros(len(ground_truth)),
        rival_labels=ground_truth.labels.copy(),
        rival_shares=np.zeros(len(ground_truth)),
        support_scores=_compute_support_scores(evalset),
        occlusions=_compute_occlusions(evalset),
    )
    rival_shares, rival_labels = _find_rival_classes(clusters, matches, ground_truth.labels[matches.truth])
    evidence.cluster_boxes[matches.truth] = clusters.leaders.boxes[matches.detections]
    evidence.cluster_strengths[matches.truth] = clusters.strengths[matches.detections]
    evidence.cluster_ious[matches.truth] = matches.ious
    evidence.rival_labels[matches.truth] = rival_labels
    evidence.rival_shares[matches.truth] = rival_shares
    return evidence


def _find_rival_classes(clusters: DetectionClusters, matches: Pairs, labels: Ints) -> tuple[Floats, Ints]:
    """Return the `rival_shares` and `rival_labels` of the matches, whose ground-truth classes are `labels`."""
    match_indices = np.full(len(clusters.leaders), -1)
    match_indices[matches.detections] = np.arange(len(labels))
    members = replace(clusters.members, images=match_indices[clusters.members.images])
    members = members.take(members.images >= 0)
    has_label_class = members.labels == labels[members.images]
    label_scores = np.zeros(len(labels))
    np.maximum.at(label_scores, members.images[has_label_class], members.scores[has_label_class])

    rivals = members.take(~has_label_class)
    rivals = rivals.take(np.unique(rivals.images, return_index=True)[1])
    rival_scores = np.zeros(len(labels))
    rival_scores[rivals.images] = rivals.scores
    rival_labels = labels.copy()
    rival_labels[rivals.images] = rivals.labels
    return rival_scores / (label_scores + rival_scores), rival_labels


def _compute_support_scores(evalset: EvalSet) -> Floats:
    """Look at all detections, because a neighbouring object's cluster may have absorbed those of a label."""
    pairs = find_overlaps(evalset.detections, evalset.truth, SUPPORT_IOU)
    pairs = pairs.take(evalset.has_same_class(pairs))
    scores = np.zeros(len(evalset.truth))
    np.maximum.at(scores, pairs.truth, evalset.detections.scores[pairs.detections])
    return scores


def _compute_occlusions(evalset: EvalSet) -> Floats:
    pairs = find_overlaps(evalset.truth, evalset.truth, MIN_OCCLUSION_IOU)
    pairs = pairs.take(pairs.detections != pairs.truth)
    max_ious = np.zeros(len(evalset.truth))
    np.maximum.at(max_ious, pairs.truth, pairs.ious)
    return max_ious


def _list_unmatched_clusters(
    evalset: EvalSet, clusters: DetectionClusters, candidates: Pairs, matches: Pairs
) -> UnmatchedClusters:
    label_ious = np.zeros(len(clusters.leaders))
    np.maximum.at(label_ious, candidates.detections, candidates.ious)
    is_in_crowd = (evalset.truth.flags[candidates.truth] == Flag.CROWD) & (candidates.ious > CROWD_OVERLAP)
    is_unmatched = np.ones(len(clusters.leaders), bool)
    is_unmatched[matches.detections] = False
    is_unmatched[candidates.detections[is_in_crowd]] = False
    leaders = clusters.leaders.take(is_unmatched)
    return UnmatchedClusters(
        image_indices=evalset.images[leaders.images],
        boxes=leaders.boxes.astype(np.float32),
        labels=leaders.labels.astype(np.int32),
        strengths=clusters.strengths[is_unmatched],
        label_ious=label_ious[is_unmatched],
    )
