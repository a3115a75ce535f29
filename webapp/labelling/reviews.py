"""The review queue: the likeliest label errors that have been neither corrected nor dismissed."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from django.contrib.auth.models import User
from django.db import transaction
from numpy.typing import NDArray

from detector.evaluation.evaluator import match_classes
from detector.evaluation.label_errors import LabelIssue
from detector.model_card import read_card
from webapp.core.access import require_modify_permission
from webapp.core.errors import Conflict
from webapp.datasets.crops import build_crop_url, compute_crop_region
from webapp.datasets.models import Dataset
from webapp.detection.services import find_model
from webapp.evaluations.predictions import validate_covered_split
from webapp.jobs.models import Status
from webapp.labelling.analysis import get_current_issues
from webapp.labelling.models import Dismissal, Review

KIND_TITLES = {
    "wrong_class": "Wrong class",
    "missing_box": "Missing box",
    "loose_box": "Loose box",
    "box_on_nothing": "Box on nothing",
}
CROP_ASPECT = np.array([4, 3])
CROP_SCALE = 1.7  # the crop's size relative to the boxes in it
MIN_CROP_PIXELS = 96  # of the original image, so that a tiny object is shown with its surroundings


def start_review(user: User, dataset: Dataset, model_reference: str) -> Review:
    """Queue a review, which replaces the dataset's earlier one."""
    require_modify_permission(user, dataset)
    dataset.require_ready()
    if not dataset.box_count:
        raise Conflict(f"{dataset.name} has no boxes to review yet.")
    model = find_model(model_reference)
    if model.run and model.run.is_predictions:
        validate_covered_split(model.run, dataset, dataset.load(), None)
    else:
        match_classes(read_card(model.file).classes, dataset.load().classes, model.name)
    review = Review(owner=user, dataset=dataset, model=str(model.ref), model_name=model.name)
    with transaction.atomic():
        dataset.reviews.all().delete()
        review.enqueue()
    return review


def list_open_issues(review: Review) -> list[LabelIssue]:
    """Return the issues that are not dismissed. After a change to many images, queue the review again instead."""
    if review.status != Status.FINISHED:
        return []
    issues = get_current_issues(review)
    if issues is None:
        review.enqueue()
        return []
    dismissed_boxes = defaultdict(list)
    for image_index, kind, box in review.dataset.dismissals.values_list("image", "kind", "box"):
        dismissed_boxes[image_index, kind].append(box)
    return [
        issue
        for issue in issues
        if not any(_is_near(box, issue.box) for box in dismissed_boxes.get((issue.image, issue.kind), ()))
    ]


def dismiss_issue(user: User, dataset: Dataset, image: int, kind: str, box: Sequence[float]) -> Dismissal:
    require_modify_permission(user, dataset)
    return dataset.dismissals.create(image=image, kind=kind, box=list(box))


def build_card(dataset: Dataset, issue: LabelIssue) -> dict[str, Any]:
    """Return the data with which the page shows an issue: a crop of its image, and the other boxes in that image."""
    region = _compute_crop_region(issue, dataset.load_base().sizes[issue.image])
    boxes = dataset.load().truth(issue.image).boxes.tolist()
    return issue._asdict() | {
        "title": KIND_TITLES[issue.kind],
        "file": dataset.get_file_name(issue.image),
        "crop": build_crop_url(dataset, issue.image, region),
        "region": region,
        "others": [box for row, box in enumerate(boxes) if row != issue.row],
    }


def _is_near(first: Sequence[float], second: Sequence[float]) -> bool:
    """Allow each edge to differ by a quarter of the size, because another model shifts a missing box slightly."""
    size = np.tile(np.subtract(first[2:], first[:2]), 2)
    return bool((np.abs(np.subtract(first, second)) <= size / 4).all())


def _compute_crop_region(issue: LabelIssue, image_size: NDArray[np.int32]) -> list[int]:
    """Return a region around the labelled and the suggested box, in CROP_ASPECT as far as the image allows."""
    boxes = np.array([issue.box, issue.suggested_box or issue.box])
    top_left = boxes[:, :2].min(axis=0)
    bottom_right = boxes[:, 2:].max(axis=0)
    min_extent = np.maximum(CROP_SCALE * (bottom_right - top_left), MIN_CROP_PIXELS)
    return compute_crop_region([*top_left, *bottom_right], min_extent, CROP_ASPECT, image_size)
