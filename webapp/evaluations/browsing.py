"""The error browser's list of images, for one evaluation or two."""

from typing import Any, Literal

import numpy as np
from django.urls import reverse
from ninja import Field, Schema

from detector.errors import InputError
from detector.evaluation.browsing import ImageCounts, OutcomeFilter, count_per_image
from detector.evaluation.error_analysis import NEARBY_IOU
from webapp.datasets.models import Dataset
from webapp.evaluations.models import Evaluation

MAX_PAGE_SIZE = 200


class ImageQuery(Schema):
    score: float | None = Field(None, ge=0, le=1, description="By default, the score with the best F1.")
    iou: float = Field(0.5, ge=NEARBY_IOU, le=1)
    label: str | None = Field(None, description="A class name.")
    error: Literal["duplicate", "wrong_class", "poor_box", "background", "missed"] | None = None
    actual: str | None = Field(None, description="The true class of a confusion cell. Unset, there is none.")
    detected: str | None = Field(None, description="The detected class of a confusion cell. Unset, there is none.")
    predictor: int | None = Field(None, ge=0, le=10_000)
    versus: int | None = Field(None, ge=0, lt=2**63, description="Another evaluation of the same images.")
    versus_score: float | None = Field(None, ge=0, le=1)
    order: Literal["worst", "better", "worse"] = Field("worst", description="better and worse compare with versus.")
    offset: int = Field(0, ge=0, le=10**9)
    limit: int = Field(50, ge=1, le=MAX_PAGE_SIZE)

    def to_filter(self, classes: list[str]) -> OutcomeFilter:
        has_cell = self.actual is not None or self.detected is not None
        return OutcomeFilter(
            label=None if self.label is None else find_label(self.label, classes),
            error=self.error,
            cell=(find_label(self.actual, classes), find_label(self.detected, classes)) if has_cell else None,
            predictor=self.predictor,
        )


def find_label(name: str | None, classes: list[str]) -> int:
    """Return the index of a class, or for None the number of classes, which stands for no box."""
    if name is not None and name not in classes:
        raise InputError(f"The dataset has no class called {name!r}.")
    return len(classes) if name is None else classes.index(name)


def require_comparable(first: Evaluation, second: Evaluation) -> None:
    if len({(side.dataset_id, side.dataset_version, side.split) for side in (first, second)}) > 1:
        raise InputError("Two evaluations can be compared only on the same version and split of a dataset.")


def list_images(evaluation: Evaluation, versus: Evaluation | None, query: ImageQuery) -> dict[str, Any]:
    """Return one page of images. `counts` and `totals` have an entry for `evaluation`, and another for any `versus`."""
    sides = [(evaluation, query.score), *([(versus, query.versus_score)] if versus else [])]
    require_comparable(evaluation, versus or evaluation)
    dataset = evaluation.require_dataset()
    outcome_filter = query.to_filter(evaluation.load_evalset().classes)
    # Each evaluation leaves out its model's training images, so the two may cover different images.
    images, *common_positions = np.intersect1d(
        evaluation.load_evalset().images, (versus or evaluation).load_evalset().images, return_indices=True
    )
    side_counts = [
        count_per_image(
            side.load_matches(query.iou), (side.threshold or 0) if score is None else score, outcome_filter, positions
        )
        for (side, score), positions in zip(sides, common_positions, strict=False)
    ]
    ranked_positions = _rank_images(side_counts, query.order)
    page_positions = ranked_positions[query.offset : query.offset + query.limit]
    return {
        "count": len(ranked_positions),
        "totals": [_sum_counts(counts, slice(None)) | {"errors": counts.errors} for counts in side_counts],
        "images": [
            describe_image_file(dataset, image) | {"counts": [_sum_counts(counts, position) for counts in side_counts]}
            for position, image in zip(page_positions.tolist(), images[page_positions].tolist(), strict=True)
        ],
    }


def describe_image_file(dataset: Dataset, image: int) -> dict[str, Any]:
    url = f"{reverse('datasets:image', args=[dataset.pk, image])}?v={dataset.image_cache_tag}"
    return {"image": image, "src": url, "file": dataset.get_file_name(image)}


def _sum_counts(counts: ImageCounts, positions: int | slice) -> dict[str, int]:
    return {name: int(getattr(counts, name)[positions].sum()) for name in ("tp", "fp", "fn", "hits")}


def _rank_images(side_counts: list[ImageCounts], order: str) -> np.ndarray:
    first = side_counts[0]
    last = side_counts[-1]
    positions = np.concatenate([first.selected, last.selected[~np.isin(last.selected, first.selected)]])
    sign = {"worst": 0, "better": 1, "worse": -1}[order]
    return positions[np.argsort(sign * (first.hits - last.hits)[positions], kind="stable")]
