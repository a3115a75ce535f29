"""Every metric of an evaluation, as JSON values. The command, the API and the page all show this report."""

from typing import Any

import numpy as np

from detector.evaluation import coco, voc
from detector.evaluation.counting import ClassCurves, sweep_class_thresholds
from detector.evaluation.curves import sweep_thresholds
from detector.evaluation.error_analysis import KINDS, NEARBY_IOU, Outcomes, Verdict, match_detections
from detector.evaluation.evalset import EvalSet, Floats, find_overlaps

REPORT_VERSION = 4


def build_report(evalset: EvalSet, iou: float = 0.5) -> dict[str, Any]:
    """Build the report. `iou` applies to all but the COCO metrics and the precision-recall curves.

    AP counts every detection. The metrics at a score threshold count those that detection returns.
    """
    tables = coco.accumulate(evalset)
    all_point_aps, eleven_point_aps = voc.compute_average_precisions(evalset, iou)
    output = evalset.drop_class_alternatives()
    matches = match_detections(output, find_overlaps(output.detections, output.truth, min(iou, NEARBY_IOU)), iou)
    curve = sweep_thresholds(matches)
    best_step = curve.find_best_step()
    threshold = float(curve.score[best_step])
    curve_values = {name: _to_json_list(values) for name, values in curve._asdict().items()}
    best_values = {name: curve_values[name][best_step] for name in ("precision", "recall", "f1")}
    outcomes = matches.list_outcomes(threshold)
    object_counts = evalset.count_objects_per_class().tolist()
    class_curves = sweep_class_thresholds(matches, curve.score)
    classes = {
        name: {
            "objects": object_counts[label],
            **tables.compute_averages(label),
            "voc_ap": coco.compute_valid_mean(all_point_aps[[label]]),
            "voc_ap11": coco.compute_valid_mean(eleven_point_aps[[label]]),
            **_compute_precision_and_recall(outcomes, label, object_counts[label]),
            **_describe_counts(class_curves, label, curve.score, best_step),
        }
        for label, name in enumerate(evalset.classes)
    }
    return {
        "version": REPORT_VERSION,
        **tables.compute_averages(),
        "voc_ap": coco.compute_valid_mean(all_point_aps),
        "voc_ap11": coco.compute_valid_mean(eleven_point_aps),
        "per_class": {name: metrics["ap"] for name, metrics in classes.items()},
        "images": len(evalset.images),
        "objects": int(evalset.truth.counted.sum()),
        "detections": len(evalset.detections),
        "max_detections": None if coco.is_crowded(evalset) else coco.COCO_MAX_DETECTIONS,
        "iou": iou,
        "best": {"threshold": threshold} | best_values,
        "errors": outcomes.count_errors(),
        "error_costs": coco.compute_error_costs(evalset),
        "classes": classes,
        "confusion": _list_confusion_cells(outcomes, evalset.classes),
        "thresholds": curve_values,
        "class_curves": {
            name: {
                "detected": class_curves.detected[label].tolist(),
                "count_error": _to_json_list(class_curves.count_error[label]),
                "f1": _to_json_list(class_curves.f1[label]),
            }
            for label, name in enumerate(evalset.classes)
            if object_counts[label]
        },
        "pr_curves": {
            name: {
                "precision": _to_json_list(tables.precision[0, :, label, 0]),
                "score": tables.scores[0, :, label, 0].tolist(),
            }
            for label, name in enumerate(evalset.classes)
            if object_counts[label]
        },
    }


def _compute_precision_and_recall(outcomes: Outcomes, label: int, object_count: int) -> dict[str, float | None]:
    kinds = outcomes.kinds[outcomes.detected == label]
    correct_count = int(np.count_nonzero(kinds == Verdict.CORRECT))
    return {
        "precision": correct_count / len(kinds) if len(kinds) else None,
        "recall": correct_count / object_count if object_count else None,
    }


def _describe_counts(curves: ClassCurves, label: int, thresholds: Floats, step: int) -> dict[str, float | None]:
    """Return a class's counts at the threshold with index `step`, and the thresholds that suit the class best."""
    detected_count = int(curves.detected[label, step])
    object_count = int(curves.objects[label])
    best_steps = {"f1_threshold": curves.choose_f1_step(label), "count_threshold": curves.choose_count_step(label)}
    return {
        "detected": detected_count,
        "count_error": float(curves.count_error[label, step]),
        "count_bias": detected_count / object_count - 1 if object_count else None,
        **{name: None if index is None else float(thresholds[index]) for name, index in best_steps.items()},
    }


def _list_confusion_cells(outcomes: Outcomes, classes: list[str]) -> list[dict[str, Any]]:
    """Return the non-empty cells, each with its count of every kind of outcome. A class of None means no box."""
    class_names = [*classes, None]
    kind_names = list(KINDS)
    shape = len(class_names), len(class_names), len(kind_names)
    flat_indices = np.ravel_multi_index((outcomes.actual, outcomes.detected, outcomes.kinds), shape)
    flat_indices, counts = np.unique(flat_indices, return_counts=True)
    cells: dict[tuple[int, int], dict[str, int]] = {}
    for actual, detected, kind, count in np.column_stack([*np.unravel_index(flat_indices, shape), counts]).tolist():
        cells.setdefault((actual, detected), {})[kind_names[kind]] = count
    return [
        {"actual": class_names[actual], "detected": class_names[detected], "count": sum(kinds.values()), "kinds": kinds}
        for (actual, detected), kinds in cells.items()
    ]


def _to_json_list(values: Floats) -> list[float | None]:
    return [None if value != value else value for value in values.round(6).tolist()]
