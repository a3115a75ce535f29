"""Dataset images and ground-truth boxes for the Inspect page."""

from typing import Any

import numpy as np
from django.http import Http404

from detector.data.dataset import SPLITS, Dataset, Flag
from webapp.core.errors import Conflict
from webapp.jobs.models import Status
from webapp.runs.models import Run


def has_images(run: Run) -> bool:
    return run.dataset is not None and run.dataset.status == Status.FINISHED


def load_run_dataset(run: Run) -> Dataset:
    if not run.dataset or not has_images(run):
        raise Conflict("This run has no dataset here, so there are no ground-truth boxes to inspect.")
    return run.dataset.load(run.dataset_version)


def load_dataset_with_image(run: Run, index: int) -> Dataset:
    """Return the run's dataset version, or the current one if image `index` was labelled after that version."""
    dataset = load_run_dataset(run)
    if run.dataset and not _has_labelled_image(dataset, index):
        dataset = run.dataset.load()
    if not _has_labelled_image(dataset, index):
        raise Http404("The dataset has no such image.")
    return dataset


def _has_labelled_image(dataset: Dataset, index: int) -> bool:
    return 0 <= index < len(dataset) and bool(dataset.labelled[index])


def get_ground_truth_box(dataset: Dataset, index: int, box: int) -> list[float]:
    boxes = dataset.truth(index).boxes
    if box >= len(boxes):
        raise Http404("The image has no such box.")
    return list(boxes[box].tolist())


def find_first_image(dataset: Dataset) -> int:
    """Return the index of the first image with boxes, preferring the `val` split."""
    has_boxes = np.diff(dataset.offsets) > 0
    return int(np.argmax(has_boxes * (1 + (dataset.splits == SPLITS.index("val")))))


def describe_image(dataset: Dataset, index: int) -> dict[str, Any]:
    """Return the image's metadata, its position in its split, and its boxes in the viewer's format."""
    split = SPLITS[dataset.splits[index]]
    split_indices = dataset.indices(split)
    position = int(np.searchsorted(split_indices, index))
    rows = zip(*(column.tolist() for column in dataset.truth(index)), strict=True)
    return {
        "index": index,
        "file": dataset.files[index],
        "width": int(dataset.sizes[index, 0]),
        "height": int(dataset.sizes[index, 1]),
        "split": split,
        "position": position + 1,
        "count": len(split_indices),
        "previous": int(split_indices[position - 1]),
        "next": int(split_indices[(position + 1) % len(split_indices)]),
        "truths": [
            {"box": box, "label": dataset.classes[label], "ignored": flag != Flag.NORMAL} for box, label, flag in rows
        ],
    }
