"""Simulated ground truth and detections, with which the comparison's coverage and speed are measured."""

from pathlib import Path

import numpy as np

from detector.data.dataset import SPLITS, Dataset
from detector.evaluation.evalset import DetectionTable, EvalSet, Floats

IMAGE_SIDE = 1000


def simulate_dataset(
    generator: np.random.Generator, image_count: int, box_count: int, class_count: int, group_size: int = 1
) -> Dataset:
    """Return a val split without image files. Each run of `group_size` images is one group."""
    box_counts = generator.multinomial(box_count, np.full(image_count, 1 / image_count))
    return Dataset(
        root=Path(),
        classes=[f"class {label}" for label in range(class_count)],
        files=[f"{image}.jpg" for image in range(image_count)],
        sizes=np.full((image_count, 2), IMAGE_SIDE, np.int32),
        splits=np.full(image_count, SPLITS.index("val"), np.uint8),
        offsets=np.concatenate([[0], box_counts.cumsum()]),
        boxes=_draw_boxes(generator, box_count).astype(np.float32),
        labels=generator.integers(class_count, size=box_count, dtype=np.int32),
        flags=np.zeros(box_count, np.uint8),
        group_ids=np.arange(image_count, dtype=np.int32) // group_size,
    )


def simulate_detections(
    generator: np.random.Generator, dataset: Dataset, box_error: float, background_count: int = 3
) -> EvalSet:
    """Return two inexact detections of each object, and about `background_count` false ones in each image.

    `box_error` is the typical error of an edge, as a fraction of the box's size. It varies from group to group, so
    that the errors of related images are correlated.
    """
    rows = np.tile(np.arange(len(dataset.boxes)), 2)
    images = dataset.compute_box_images()[rows]
    group_errors = box_error * generator.lognormal(0, 0.5, dataset.group_ids.max() + 1)
    errors = generator.normal(size=(len(rows), 4)) * group_errors[dataset.group_ids[images], None]
    boxes = dataset.boxes[rows] + errors.clip(-0.45, 0.45) * np.tile(dataset.compute_box_sizes()[rows], 2)
    scores = generator.beta(4, 2, len(rows)) * np.repeat([1, 0.4], len(dataset.boxes))
    false_count = background_count * len(dataset)
    table = DetectionTable(
        images=np.concatenate([images, generator.integers(len(dataset), size=false_count)]),
        boxes=np.concatenate([boxes, _draw_boxes(generator, false_count)]),
        labels=np.concatenate([dataset.labels[rows], generator.integers(len(dataset.classes), size=false_count)]),
        scores=np.concatenate([scores, generator.beta(1, 8, false_count)]),
        predictors=np.zeros(len(rows) + false_count, np.int64),
    )
    return EvalSet.from_dataset(dataset, range(len(dataset)), table.sort_rows())


def _draw_boxes(generator: np.random.Generator, count: int) -> Floats:
    """Return (count, 4) boxes in all three size bands."""
    sizes = np.exp(generator.uniform(np.log(12), np.log(250), (count, 1)) + generator.normal(0, 0.2, (count, 2)))
    corners = generator.uniform(0, 1, (count, 2)) * (IMAGE_SIDE - sizes)
    return np.hstack([corners, corners + sizes])
