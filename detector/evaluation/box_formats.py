"""Detects a results file whose boxes are in another format than COCO's, which would otherwise score near 0."""

from dataclasses import replace

import numpy as np

from detector.evaluation.evalset import DetectionTable, Floats, GroundTruthTable, find_overlaps

_MATCH_IOU = 0.75  # at 0.5, a large box near the origin matches in several formats
_SAMPLE_IMAGE_COUNT = 200
_MIN_MATCHED_FRACTION = 0.05
_MIN_GAIN = 2

COCO_FORMAT = "[x, y, width, height] in pixels"


def detect_other_format(detections: DetectionTable, truth: GroundTruthTable, image_sizes: Floats) -> str | None:
    """Describe the format in which the boxes match far more objects than in COCO's, if there is one.

    `detections.boxes` holds the four values as the file has them. `image_sizes` is (images, 2) width and height.
    """
    images = np.intersect1d(detections.images, truth.images)[:_SAMPLE_IMAGE_COUNT]
    detections = detections.take(np.isin(detections.images, images))
    truth = truth.take(np.isin(truth.images, images) & truth.counted)

    def count_matched_objects(corners: Floats) -> int:
        is_valid = (corners[:, 2:] > corners[:, :2]).all(axis=1)
        candidates = replace(detections, boxes=corners).take(is_valid)
        pairs = find_overlaps(candidates, truth, _MATCH_IOU)
        return len(np.unique(pairs.truth[candidates.labels[pairs.detections] == truth.labels[pairs.truth]]))

    counts: dict[str, int] = {}
    for unit, scale in (("in pixels", 1), ("as fractions of the image", np.tile(image_sizes[detections.images], 2))):
        first, second = np.hsplit(detections.boxes * scale, 2)
        layouts = {
            "[x, y, width, height]": (first, first + second),
            "corners, [x1, y1, x2, y2],": (first, second),
            "[centre x, centre y, width, height]": (first - second / 2, first + second / 2),
        }
        counts |= {f"{name} {unit}": count_matched_objects(np.hstack(corners)) for name, corners in layouts.items()}
    best_format = max(counts, key=counts.__getitem__)
    is_conclusive = counts[best_format] > max(_MIN_GAIN * counts[COCO_FORMAT], _MIN_MATCHED_FRACTION * len(truth))
    return best_format if is_conclusive else None
