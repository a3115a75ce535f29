"""Slices of an evaluation's objects by class, size, brightness and crowding, and the recall within each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detector.data.dataset import Dataset
from detector.data.image_signatures import THUMBNAIL
from detector.evaluation.coco import SIZES
from detector.evaluation.error_analysis import MISSED, MatchResult, Outcomes, Verdict
from detector.evaluation.evalset import Floats, Ints, Mask
from detector.evaluation.predictors import SIZE_EDGES

LEVELS = ("low", "medium", "high")
BAND_NAMES = {"size": SIZES, "brightness": LEVELS, "crowding": LEVELS}
MIN_SLICE_OBJECTS = 20
MIN_SLICE_IMAGES = 5  # the objects of one image tend to be missed together
# The normal quantile of a one-sided 99.5% bound. It is strict because a dataset has dozens of slices.
BOUND_QUANTILE = 2.576


class Attribute(NamedTuple):
    """A property that divides rows into three bands. A value equal to an edge lies in the lower band."""

    bands: Ints  # (rows,) 0, 1 or 2
    edges: tuple[float, float]

    @classmethod
    def from_values(cls, values: Floats | Ints, edges: tuple[float, float]) -> Attribute:
        return cls(np.searchsorted(edges, values), edges)


@dataclass(frozen=True)
class ObjectTable:
    """The outcomes at one threshold, with the box and the attributes of each row.

    A row that has an object is described by its ground-truth box, and any other row by its detection.
    """

    classes: list[str]
    outcomes: Outcomes
    boxes: Floats  # (rows, 4)
    scores: Floats  # (rows,) NaN for a missed object
    attributes: dict[str, Attribute]  # by the keys of BAND_NAMES

    @property
    def is_matched(self) -> Mask:
        return self.outcomes.kinds == Verdict.CORRECT

    @property
    def is_object(self) -> Mask:
        """True in exactly one row for each object."""
        return self.is_matched | self.outcomes.is_false_negative

    def select_bands(self, bands: Mapping[str, int]) -> Mask:
        """Return the rows that lie in the given band of each given attribute."""
        is_selected = np.ones(len(self.boxes), bool)
        for name, band in bands.items():
            is_selected &= self.attributes[name].bands == band
        return is_selected

    def sort_rows(self, rows: Ints) -> Ints:
        """Order `rows`: missed objects, largest first, then false and then correct detections, by descending score."""
        kinds = self.outcomes.kinds[rows]
        areas = (self.boxes[rows, 2:] - self.boxes[rows, :2]).prod(axis=1)
        is_missed = kinds == MISSED
        return rows[np.lexsort((-np.where(is_missed, areas, self.scores[rows]), ~is_missed, kinds == Verdict.CORRECT))]


class Slice(NamedTuple):
    """The objects of one class, or in one band of one attribute, or both."""

    label: int | None
    bands: dict[str, int]
    object_count: int
    matched_count: int

    @property
    def recall(self) -> float:
        return self.matched_count / self.object_count

    @property
    def recall_bound(self) -> float:
        """The upper bound of the recall's Wilson score interval."""
        correction = BOUND_QUANTILE**2 / self.object_count
        deviation = (correction * self.recall * (1 - self.recall) + correction**2 / 4) ** 0.5
        return float(self.recall + correction / 2 + deviation) / (1 + correction)


def build_object_table(matches: MatchResult, min_score: float, dataset: Dataset) -> ObjectTable:
    """Build the table. Brightness and crowding are those of the image, in bands that each hold a third of the objects.

    Brightness is the mean grey level of the image's signature, from 0 to 255, so no image is decoded. Crowding is the
    number of objects in the image.
    """
    evalset = matches.evalset
    truth = evalset.truth
    outcomes = matches.list_outcomes(min_score)
    has_detection = outcomes.detection_rows >= 0
    has_object = outcomes.truth_rows >= 0
    boxes = np.empty((len(has_object), 4))
    boxes[has_detection] = evalset.detections.boxes[outcomes.detection_rows[has_detection]]
    boxes[has_object] = truth.boxes[outcomes.truth_rows[has_object]]
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    areas[has_object] = truth.areas[outcomes.truth_rows[has_object]]
    scores = np.full(len(boxes), np.nan)
    scores[has_detection] = evalset.detections.scores[outcomes.detection_rows[has_detection]]

    object_images = truth.images[truth.counted]

    def split_into_thirds(image_values: Floats | Ints) -> Attribute:
        values = image_values[object_images] if len(object_images) else np.zeros(1)
        low_edge, high_edge = np.quantile(values, [1 / 3, 2 / 3], method="inverted_cdf").tolist()
        return Attribute.from_values(image_values[outcomes.images], (low_edge, high_edge))

    attributes = {
        "size": Attribute.from_values(areas, SIZE_EDGES),
        "brightness": split_into_thirds(dataset.image_signatures[evalset.images, THUMBNAIL].mean(axis=1).round()),
        "crowding": split_into_thirds(np.bincount(object_images, minlength=len(evalset.images))),
    }
    return ObjectTable(evalset.classes, outcomes, boxes, scores, attributes)


def find_weak_slices(table: ObjectTable) -> list[Slice]:
    """Return the slices whose recall is significantly below that of every wider slice, the lowest bound first.

    Small objects of one class are thus listed only if they do worse than both that class and all small objects.
    """
    object_rows = np.flatnonzero(table.is_object)
    is_matched = table.is_matched
    labels = table.outcomes.actual[object_rows]
    groups: list[tuple[int | None, Ints]] = [(None, object_rows)]
    groups += [(label, object_rows[labels == label]) for label in np.unique(labels).tolist()]

    def split_rows(rows: Ints) -> Iterator[tuple[dict[str, int], Ints]]:
        yield {}, rows
        for name, attribute in table.attributes.items():
            for band in range(len(BAND_NAMES[name])):
                yield {name: band}, rows[attribute.bands[rows] == band]

    recalls = {}
    weak_slices = []
    for label, class_rows in groups:
        for bands, rows in split_rows(class_rows):
            if len(rows) < MIN_SLICE_OBJECTS:
                continue
            candidate = Slice(label, bands, len(rows), int(is_matched[rows].sum()))
            key = label, tuple(bands.items())
            recalls[key] = candidate.recall
            wider_keys = {(None, ()), (label, ()), (None, key[1])} - {key}
            is_weak = bool(wider_keys) and all(candidate.recall_bound < recalls[wider] for wider in wider_keys)
            if is_weak and len(np.unique(table.outcomes.images[rows])) >= MIN_SLICE_IMAGES:
                weak_slices.append(candidate)
    return sorted(weak_slices, key=lambda weak_slice: weak_slice.recall_bound)
