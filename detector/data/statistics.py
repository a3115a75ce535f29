"""Statistics of a dataset's boxes, as in Table A.1 of the thesis, and a filter on its images."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detector.data.dataset import SPLITS, Dataset

MEASURES = {"width": "Width", "height": "Height", "scale": "Scale", "aspect_ratio": "Aspect ratio"}
# COCO's bands, by area in pixels of the original image.
SIZE_BANDS = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}

Row = dict[str, str | float | None]


class ClassTable(NamedTuple):
    """Each row has `name`, `objects` and `images`, and for each measure its mean and its `<measure>_std`."""

    classes: list[Row]
    total: Row


def compute_class_table(dataset: Dataset) -> ClassTable:
    """Compute the statistics of each class. Scale is the longer side here, where training uses (w + h) / 2."""
    single_group = np.zeros(len(dataset.labels), np.int32)
    return ClassTable(
        _compute_rows(dataset, dataset.labels, dataset.classes), _compute_rows(dataset, single_group, ["TOTAL"])[0]
    )


def _compute_rows(dataset: Dataset, groups: NDArray[np.int32], names: list[str]) -> list[Row]:
    width, height = dataset.compute_box_sizes().astype(np.float64).T
    object_counts = np.bincount(groups, minlength=len(names))
    images = np.bincount(
        np.unique(dataset.compute_box_images() * len(names) + groups) % len(names), minlength=len(names)
    )
    rows: list[Row] = [
        {"name": name, "objects": int(object_counts[index]), "images": int(images[index])}
        for index, name in enumerate(names)
    ]
    for key, values in zip(MEASURES, (width, height, np.maximum(width, height), width / height), strict=True):
        mean = np.bincount(groups, values, len(names)) / np.maximum(object_counts, 1)
        deviation = np.sqrt(
            np.bincount(groups, (values - mean[groups]) ** 2, len(names)) / np.maximum(object_counts, 1)
        )
        for index, row in enumerate(rows):
            row[key] = float(mean[index]) if object_counts[index] else None
            row[f"{key}_std"] = float(deviation[index]) if object_counts[index] else None
    return rows


def count_boxes_by_split_and_class(dataset: Dataset) -> NDArray[np.intp]:
    """Return the (splits, classes) numbers of boxes."""
    cells = dataset.splits[dataset.compute_box_images()].astype(np.intp) * len(dataset.classes) + dataset.labels
    return np.bincount(cells, minlength=len(SPLITS) * len(dataset.classes)).reshape(len(SPLITS), -1)


@dataclass(frozen=True)
class ImageFilter:
    """A filter on images. A single box must have both the class and the size."""

    label: int | None = None
    split: str = ""
    size: str = ""  # a size band, or "none" for images without boxes
    text: str = ""  # part of the file's path

    def boxes(self, dataset: Dataset, rows: slice = slice(None)) -> NDArray[np.bool_]:
        low, high = SIZE_BANDS.get(self.size, (-np.inf, np.inf))
        is_in_band = (dataset.areas[rows] >= low) & (dataset.areas[rows] < high)
        return is_in_band if self.label is None else is_in_band & (dataset.labels[rows] == self.label)

    def images(self, dataset: Dataset) -> NDArray[np.intp]:
        is_selected = dataset.splits == SPLITS.index(self.split) if self.split else np.ones(len(dataset), bool)
        if self.size == "none":
            is_selected &= np.diff(dataset.offsets) == 0
        elif self.size or self.label is not None:
            box_images = np.searchsorted(dataset.offsets, np.flatnonzero(self.boxes(dataset)), side="right") - 1
            is_selected &= np.bincount(box_images, minlength=len(dataset)) > 0
        if text := self.text.lower():
            is_selected &= np.array([text in file.lower() for file in dataset.files])
        return np.flatnonzero(is_selected)
