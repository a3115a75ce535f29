"""COCO average precision. hotcoco computes it, and this module handles the cases that COCO's tools get wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import hotcoco
import numpy as np

from detector.data.dataset import Dataset, Flag
from detector.data.neighbours import label_components
from detector.detections import Detections
from detector.evaluation.curves import sweep_thresholds
from detector.evaluation.error_analysis import NEARBY_IOU, match_detections
from detector.evaluation.evalset import DetectionTable, EvalSet, Floats, GroundTruthTable, Indices, Pairs, find_overlaps

# Low-scoring detections still add to AP, so evaluation uses a threshold far below that of detection.
MIN_SCORE = 0.001
COCO_MAX_DETECTIONS = 100
SIZES = ("small", "medium", "large")
# TIDE's names for each error type. Its "Both" is a poor box of another class, which counts as background here.
TIDE_KEYS = {
    "duplicate": ("Dupe",),
    "wrong_class": ("Cls",),
    "poor_box": ("Loc",),
    "background": ("Bkg", "Both"),
    "missed": ("Miss",),
}


@dataclass(frozen=True)
class Scores:
    """Average precisions as fractions. None means that there was no object to detect."""

    ap: float | None
    ap50: float | None
    ap75: float | None
    per_class: dict[str, float | None]


@dataclass(frozen=True)
class Tables:
    """COCO's accumulated results, with -1 where a class has no object in a size band."""

    precision: Floats  # (10 IoUs from 0.5, 101 recalls, classes, all sizes + SIZES)
    scores: Floats  # the same shape: the score threshold that reaches each recall
    recall: Floats  # (10 IoUs, classes, all sizes + SIZES)

    def compute_averages(self, label: int | slice = slice(None)) -> dict[str, float | None]:
        """Return AP overall, at two IoUs and by size, and the average recall, of one class or of all."""
        precision = self.precision[:, :, label]
        values = {"ap": precision[..., 0], "ap50": precision[0, ..., 0], "ap75": precision[5, ..., 0]}
        values |= {f"ap_{size}": precision[..., band] for band, size in enumerate(SIZES, 1)}
        values["ar"] = self.recall[:, label, 0]
        return {name: compute_valid_mean(array) for name, array in values.items()}


def compute_valid_mean(values: Floats) -> float | None:
    """Return the mean of the values that are not -1, or None if there are none."""
    valid_values = values[values >= 0]
    # Rounding removes the epsilon in COCO's precision, which makes a perfect score 0.9999999999999999.
    return round(float(valid_values.mean()), 12) if valid_values.size else None


def score(dataset: Dataset, images: Indices, detections: Sequence[Detections]) -> Scores:
    """Compute COCO AP. `detections` has one entry for each of `images`, with labels that index `dataset.classes`."""
    evalset = EvalSet.from_dataset(dataset, images, DetectionTable.gather(detections))
    precision = accumulate(evalset, by_size=False).precision[..., 0]
    return Scores(
        ap=compute_valid_mean(precision),
        ap50=compute_valid_mean(precision[0]),
        ap75=compute_valid_mean(precision[5]),
        per_class={name: compute_valid_mean(precision[:, :, label]) for label, name in enumerate(dataset.classes)},
    )


def find_best_threshold(dataset: Dataset, images: Indices, detections: Sequence[Detections]) -> float:
    """Return the score threshold at which detection, with one box per object, has the highest F1 at IoU 0.5."""
    evalset = EvalSet.from_dataset(dataset, images, DetectionTable.gather(detections)).drop_class_alternatives()
    curve = sweep_thresholds(match_detections(evalset, find_overlaps(evalset.detections, evalset.truth, 0.5), 0.5))
    return float(curve.score[curve.find_best_step()])


def accumulate(evalset: EvalSet, *, by_size: bool = True) -> Tables:
    has_crowded_image = is_crowded(evalset)
    if has_crowded_image:
        pairs = find_overlaps(evalset.detections, evalset.truth, 0.5)
        evalset = _split_crowded_images(evalset, pairs.take(evalset.has_same_class(pairs)))
    evaluator = _run_evaluator(evalset, has_crowded_image, by_size)
    evaluator.accumulate()
    tables = evaluator.eval or {}
    return Tables(*(np.asarray(tables[name])[..., 0] for name in ("precision", "scores", "recall")))


def compute_error_costs(evalset: EvalSet) -> dict[str, float]:
    """Return by how much AP50 would rise if all errors of one type were fixed, by TIDE's analysis, for each type."""
    has_crowded_image = is_crowded(evalset)
    if has_crowded_image:
        evalset = _split_crowded_images(evalset, find_overlaps(evalset.detections, evalset.truth, NEARBY_IOU))
    evaluator = _run_evaluator(evalset, has_crowded_image, by_size=False)
    gains = evaluator.tide_errors(pos_thr=0.5, bg_thr=NEARBY_IOU)["delta_ap"]
    return {name: round(max(sum(gains[key] for key in keys), 0.0), 6) for name, keys in TIDE_KEYS.items()}


def _run_evaluator(evalset: EvalSet, has_crowded_image: bool, by_size: bool) -> hotcoco.COCOeval:
    truth = to_coco_truth(evalset)
    detections = evalset.detections
    ground_truth = hotcoco.COCO.from_arrays(
        [{"id": image} for image in range(len(evalset.images))],
        [{"id": label, "name": str(label)} for label in range(len(evalset.classes))],
        truth.images,
        truth.labels,
        truth.to_xywh(),
        area=truth.areas,
        iscrowd=truth.flags == Flag.CROWD,
    )
    result_rows = np.column_stack([detections.images, detections.to_xywh(), detections.scores, detections.labels])
    evaluator = hotcoco.COCOeval(ground_truth, ground_truth.load_res(result_rows), "bbox")
    evaluator.params.max_dets = [max(len(detections), 1) if has_crowded_image else COCO_MAX_DETECTIONS]
    if not by_size:
        evaluator.params.area_rng = evaluator.params.area_rng[:1]
        evaluator.params.area_rng_lbl = ["all"]
    evaluator.evaluate()
    return evaluator


def is_crowded(evalset: EvalSet) -> bool:
    """Return whether an image has more objects of one class than COCO scores detections. If so, all are scored."""
    truth = evalset.truth
    _, counts = np.unique((truth.images * len(evalset.classes) + truth.labels)[truth.counted], return_counts=True)
    return bool(counts.max(initial=0) > COCO_MAX_DETECTIONS)


def to_coco_truth(evalset: EvalSet) -> GroundTruthTable:
    """Return the ground truth, with difficult boxes in a form that COCO's tools ignore as VOC's do.

    No size band contains a negative area, so such a box is ignored but keeps the ordinary IoU. It matches only one
    detection, so it is repeated for each detection that overlaps it.
    """
    truth = evalset.truth
    difficult_rows = np.flatnonzero(truth.flags == Flag.DIFFICULT)
    if not difficult_rows.size:
        return truth
    pairs = find_overlaps(evalset.detections, truth.take(difficult_rows), 0.5)
    overlapped_rows = difficult_rows[pairs.truth]
    is_same_class = evalset.detections.labels[pairs.detections] == truth.labels[overlapped_rows]
    repeat_counts = np.bincount(overlapped_rows[is_same_class], minlength=len(truth)).clip(min=1)
    truth = replace(truth, areas=np.where(truth.flags == Flag.DIFFICULT, -1, truth.areas))
    return truth.take(np.repeat(np.arange(len(truth)), repeat_counts))


def _split_crowded_images(evalset: EvalSet, pairs: Pairs) -> EvalSet:
    """Split each crowded image into parts that separate none of `pairs`, since COCO's cost is quadratic."""
    truth = evalset.truth
    detections = evalset.detections
    components = label_components(
        len(truth) + len(detections), np.column_stack([pairs.truth, len(truth) + pairs.detections])
    )
    part_counts = np.bincount(truth.images, minlength=len(evalset.images)) // COCO_MAX_DETECTIONS + 1
    images = np.concatenate([truth.images, detections.images])
    parts = (np.cumsum(part_counts) - part_counts)[images] + components % part_counts[images]
    truth_parts, detection_parts = np.split(parts, [len(truth)])
    return EvalSet(
        evalset.classes,
        evalset.images.repeat(part_counts),
        replace(truth, images=truth_parts).take(np.argsort(truth_parts, kind="stable")),
        replace(detections, images=detection_parts).sort_rows(),
    )
