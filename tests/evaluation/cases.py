"""Small COCO files for the evaluation tests, and their scores by pycocotools."""

import contextlib
import copy
import io
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detector.data.dataset import Dataset, Flag
from detector.detections import Detections
from detector.evaluation.error_analysis import NEARBY_IOU, match_detections
from detector.evaluation.evalset import DetectionTable, EvalSet, find_overlaps

CLASSES = ["cat", "dog", "bird"]
METRICS = ["ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"]


def make_dataset(*images):
    """Each image is a list of (class, box) or (class, box, flag)."""
    rows = [row for image in images for row in image]
    return Dataset(
        root=Path(),
        classes=CLASSES,
        files=[f"{index}.jpg" for index in range(len(images))],
        sizes=np.full((len(images), 2), 1000, np.int32),
        splits=np.ones(len(images), np.uint8),
        offsets=np.cumsum([0, *map(len, images)]),
        boxes=np.array([row[1] for row in rows], np.float32).reshape(-1, 4),
        labels=np.array([CLASSES.index(row[0]) for row in rows], np.int32),
        flags=np.array([row[2] if len(row) > 2 else Flag.NORMAL for row in rows], np.uint8),
    )


def make_detections(rows):
    """Rows are (class, box, score) or (class, box, score, predictor). Without a predictor, a row is from a file."""
    return Detections(
        np.array([row[1] for row in rows], np.float32).reshape(-1, 4),
        np.array([row[2] for row in rows], np.float32),
        np.array([CLASSES.index(row[0]) for row in rows], np.int64),
        np.array([row[3] if len(row) > 3 else -1 for row in rows], np.int64),
    )


def make_evalset(truth, detected):
    return EvalSet.from_dataset(
        make_dataset(*truth), range(len(truth)), DetectionTable.gather([make_detections(rows) for rows in detected])
    )


def match_evalset(evalset, iou=0.5):
    return match_detections(evalset, find_overlaps(evalset.detections, evalset.truth, NEARBY_IOU), iou)


def make_coco_files(truth, detected):
    """Return the annotation file and the results file for the arguments of `make_evalset`."""

    def make_record(image, row):
        x1, y1, x2, y2 = row[1]
        return {"image_id": image + 1, "category_id": CLASSES.index(row[0]) + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}

    annotations = [
        make_record(image, row) | {"iscrowd": int(Flag.CROWD in row[2:])}
        for image, rows in enumerate(truth)
        for row in rows
    ]
    for number, annotation in enumerate(annotations, 1):
        annotation.update(id=number, area=annotation["bbox"][2] * annotation["bbox"][3])
    labels = {
        "images": [{"id": n + 1, "file_name": f"p{n}.jpg", "width": 1000, "height": 1000} for n in range(len(truth))],
        "categories": [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)],
        "annotations": annotations,
    }
    return labels, [make_record(image, row) | {"score": row[2]} for image, rows in enumerate(detected) for row in rows]


def run_pycocotools(labels, results, max_detections=100):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {"info": {}} | copy.deepcopy(labels)
        truth.createIndex()
        evaluator = COCOeval(truth, truth.loadRes(copy.deepcopy(results)), "bbox")
        evaluator.params.maxDets[-1] = max_detections
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return evaluator


def get_pycocotools_metrics(evaluator):
    stats = dict(zip([*METRICS, "ar"], evaluator.stats[[0, 1, 2, 3, 4, 5, 8]], strict=True))
    return {name: None if value < 0 else value for name, value in stats.items()}
