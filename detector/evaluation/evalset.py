"""The ground-truth boxes and the detections of the same images, stored in columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from hotcoco.primitives import bbox_iou
from numpy.typing import NDArray

from detector.class_names import match_class_names
from detector.data.dataset import Dataset, Flag
from detector.detections import Detections, find_class_alternatives

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Indices = Sequence[int] | NDArray[np.integer]

_STRIP_DETECTION_COUNT = 256


@dataclass(frozen=True)
class Boxes:
    """A table of boxes whose rows are sorted by image."""

    images: Ints  # (n,) position in EvalSet.images
    boxes: Floats  # (n, 4) x1, y1, x2, y2
    labels: Ints  # (n,) index into EvalSet.classes

    def __len__(self) -> int:
        return len(self.images)

    def take(self, rows: Ints | Mask | slice) -> Self:
        return replace(self, **{name: column[rows] for name, column in vars(self).items()})

    def rows(self, image: int) -> slice:
        """Return the rows of the image at this position."""
        return slice(*np.searchsorted(self.images, [image, image + 1]))

    def to_xywh(self) -> Floats:
        # Rounding removes the error of x + w - x, which would decide an IoU that lies exactly on a threshold.
        return np.hstack([self.boxes[:, :2], (self.boxes[:, 2:] - self.boxes[:, :2]).round(9)])


@dataclass(frozen=True)
class GroundTruthTable(Boxes):
    """Ground-truth boxes."""

    flags: NDArray[np.uint8]  # (n,) Flag
    areas: Floats  # (n,) determines the size band

    @property
    def counted(self) -> Mask:
        return self.flags == Flag.NORMAL


@dataclass(frozen=True)
class DetectionTable(Boxes):
    """Detections. Within an image, the highest score comes first."""

    scores: Floats  # (n,)
    predictors: Ints  # (n,) or -1 if the detections were read from a file

    @classmethod
    def gather(cls, detections: Sequence[Detections]) -> DetectionTable:
        """Build the table from one Detections for each image."""
        empty = (np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.int64), np.zeros(0, np.int64))
        boxes, scores, labels, predictors = map(np.concatenate, zip(empty, *detections, strict=True))
        images = np.repeat(np.arange(len(detections)), [len(image.scores) for image in detections])
        return cls(images, boxes, labels, scores, predictors).sort_rows()

    def sort_rows(self) -> Self:
        image_steps = np.diff(self.images)
        if np.all((image_steps > 0) | ((image_steps == 0) & (np.diff(self.scores) <= 0))):
            return self
        return self.take(np.lexsort((-self.scores, self.images)))


class Pairs(NamedTuple):
    """Overlapping detections and ground-truth boxes, as row indices sorted by detection."""

    detections: Ints
    truth: Ints
    ious: Floats

    def take(self, rows: Ints | Mask) -> Pairs:
        return Pairs(self.detections[rows], self.truth[rows], self.ious[rows])

    def select_best(self) -> Pairs:
        """Return the pair with the highest IoU for each detection."""
        ranked = self.take(np.lexsort((-self.ious, self.detections)))
        return ranked.take(np.unique(ranked.detections, return_index=True)[1])


@dataclass(frozen=True)
class EvalSet:
    """The input to scoring: some images of a dataset, their ground-truth boxes and their detections."""

    classes: list[str]
    images: Ints  # (N,) index into the dataset
    truth: GroundTruthTable
    detections: DetectionTable

    @classmethod
    def from_dataset(cls, dataset: Dataset, images: Indices, detections: DetectionTable) -> EvalSet:
        images = np.asarray(images, np.int64)
        box_counts = np.diff(dataset.offsets)[images]
        positions = np.repeat(np.arange(len(images)), box_counts)
        rows = np.arange(len(positions)) + (dataset.offsets[images] - (np.cumsum(box_counts) - box_counts))[positions]
        # The dataset stores float32. Rounding restores the decimal values of the label file.
        boxes = dataset.boxes[rows].astype(np.float64).round(3)
        labels = dataset.labels[rows].astype(np.int64)
        truth = GroundTruthTable(positions, boxes, labels, dataset.flags[rows], dataset.areas[rows])
        return cls(dataset.classes, images, truth, detections)

    def count_objects_per_class(self) -> Ints:
        return np.bincount(self.truth.labels[self.truth.counted], minlength=len(self.classes))

    def has_same_class(self, pairs: Pairs) -> Mask:
        return self.detections.labels[pairs.detections] == self.truth.labels[pairs.truth]

    def drop_class_alternatives(self) -> EvalSet:
        """Keep one box per object, as detection does. AP needs the others too, so they are stored.

        Detections from a file are kept as they are, since they are the other detector's final output.
        """
        detections = self.detections
        is_kept = detections.predictors < 0
        if len(candidates := detections.take(~is_kept)):
            # With the images laid side by side, one sweep from left to right handles them all.
            spacing = np.ceil(np.ptp(candidates.boxes[:, ::2])) + 1
            boxes = candidates.boxes + np.outer(candidates.images * spacing, [1, 0, 1, 0])
            is_kept[~is_kept] = find_class_alternatives(boxes, candidates.scores, candidates.labels) < 0
        return replace(self, detections=detections.take(is_kept))

    def with_current_labels(self, dataset: Dataset, positions: Ints) -> EvalSet:
        """Return the detections of the images at the ascending `positions`, with the current labels of `dataset`."""
        labels = np.array(match_class_names(self.classes, dataset.classes), np.int64)[self.detections.labels]
        is_kept = np.isin(self.detections.images, positions) & (labels >= 0)
        detections = replace(self.detections, images=np.searchsorted(positions, self.detections.images), labels=labels)
        return EvalSet.from_dataset(dataset, self.images[positions], detections.take(is_kept))

    def only(self, image: int) -> EvalSet:
        """Return the boxes of the image at this position."""
        truth = self.truth.take(self.truth.rows(image))
        return replace(self, truth=truth, detections=self.detections.take(self.detections.rows(image)))


def find_overlaps(detections: Boxes, truth: Boxes, min_iou: float, *, inclusive: bool = False) -> Pairs:
    """Return the pairs of any classes within an image whose IoU is at least `min_iou`, which must be above 0.

    For a crowd, the IoU is the fraction of the detection inside it. `inclusive` counts both edge pixels in a width, as
    Pascal VOC does.
    """
    margin = np.array([0, 0, inclusive, inclusive])
    detection_boxes = detections.to_xywh() + margin
    truth_boxes = truth.to_xywh() + margin
    is_crowd = truth.flags == Flag.CROWD if isinstance(truth, GroundTruthTable) else np.zeros(len(truth), bool)
    parts = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    for detection_rows, truth_rows in _iterate_blocks(detections, truth):
        ious = bbox_iou(detection_boxes[detection_rows], truth_boxes[truth_rows], is_crowd[truth_rows])
        rows, columns = (ious >= min_iou).nonzero()
        parts.append((detection_rows[rows], truth_rows[columns], ious[rows, columns]))
    pairs = Pairs(*map(np.concatenate, zip(*parts, strict=True)))
    return pairs.take(np.argsort(pairs.detections, kind="stable"))


def _iterate_blocks(detections: Boxes, truth: Boxes) -> Iterator[tuple[Ints, Ints]]:
    """Yield the rows that may overlap: those of one image, or in a crowded image those of one vertical strip."""
    images = np.unique(truth.images)
    bounds = [np.searchsorted(table.images, images + end).tolist() for table in (detections, truth) for end in (0, 1)]
    for detection_start, detection_stop, truth_start, truth_stop in zip(*bounds, strict=True):
        detection_rows = np.arange(detection_start, detection_stop)
        truth_rows = np.arange(truth_start, truth_stop)
        if len(detection_rows) * len(truth_rows) > _STRIP_DETECTION_COUNT**2:
            left, right = truth.boxes[truth_start:truth_stop, ::2].T
            left_to_right = detection_rows[np.argsort(detections.boxes[detection_rows, 0])]
            for strip in np.array_split(left_to_right, -(-len(detection_rows) // _STRIP_DETECTION_COUNT)):
                is_near = (right + 1 >= detections.boxes[strip, 0].min()) & (
                    left - 1 <= detections.boxes[strip, 2].max()
                )
                if is_near.any():
                    yield strip, truth_rows[is_near]
        elif len(detection_rows):
            yield detection_rows, truth_rows


def to_records(columns: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Convert columns to a list of JSON objects."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
