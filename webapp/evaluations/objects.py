"""The objects and false detections of an evaluation that pass a filter, and its weakest slices."""

from typing import Any, Literal

import numpy as np
from ninja import Field, Schema

from detector.errors import InputError
from detector.evaluation.error_analysis import KINDS, NEARBY_IOU, Verdict
from detector.evaluation.evalset import Mask, to_records
from detector.evaluation.slices import BAND_NAMES, ObjectTable, build_object_table, find_weak_slices
from webapp.evaluations.browsing import find_label, require_comparable
from webapp.evaluations.models import Evaluation

OBJECTS_PER_PAGE = 300
MAX_WEAK_SLICES = 6
BAND_TITLES = {
    "size": ("Small", "Medium", "Large"),
    "brightness": ("Darker", "Medium", "Brighter"),
    "crowding": ("Sparser", "Medium", "Denser"),
}

Level = Literal["low", "medium", "high"]


class ObjectQuery(Schema):
    score: float | None = Field(None, allow_inf_nan=False, description="By default, the score with the best F1.")
    iou: float = Field(0.5, ge=NEARBY_IOU, le=1)
    label: str | None = Field(None, description="A class name, of the object or of the detection.")
    error: Literal["correct", "duplicate", "wrong_class", "poor_box", "background", "missed"] | None = None
    size: Literal["small", "medium", "large"] | None = None
    brightness: Level | None = Field(None, description="Of the image.")
    crowding: Level | None = Field(None, description="The number of objects in the image.")
    file: str = Field("", max_length=1000, description="Part of the image's path, in any case.")
    change: Literal["gained", "lost"] | None = Field(
        None, description="Objects found here and not by versus, or the reverse."
    )
    offset: int = Field(0, ge=0, le=10**9)
    limit: int = Field(OBJECTS_PER_PAGE, ge=1, le=1000)


class ObjectApiQuery(ObjectQuery):
    versus: int | None = Field(None, ge=0, lt=2**63, description="Another evaluation of the same images.")


def list_objects(evaluation: Evaluation, versus: Evaluation | None, query: ObjectQuery) -> dict[str, Any]:
    """Return the slice's totals and one page of its rows. `error` and `change` filter the rows, but not the totals."""
    min_score = (evaluation.threshold or 0) if query.score is None else query.score
    dataset = evaluation.load_dataset_version()
    matches = evaluation.load_matches(query.iou)
    images = matches.evalset.images
    table = build_object_table(matches, min_score, dataset)
    outcomes = table.outcomes

    bands = {name: names.index(band) for name, names in BAND_NAMES.items() if (band := getattr(query, name))}
    in_slice = table.select_bands(bands)
    if text := query.file.casefold():
        in_slice &= np.array([text in dataset.files[image].casefold() for image in images.tolist()])[outcomes.images]
    is_object = in_slice & table.is_object
    if query.label is not None:
        label = find_label(query.label, table.classes)
        is_object &= outcomes.actual == label
        in_slice &= (outcomes.actual == label) | (outcomes.detected == label)
    if query.change:
        in_slice &= is_object & _select_changed_objects(evaluation, versus, table, query)
    is_listed = in_slice & (outcomes.kinds == KINDS[query.error]) if query.error else in_slice
    rows = table.sort_rows(np.flatnonzero(is_listed))[query.offset : query.offset + query.limit]

    object_count = int(is_object.sum())
    matched_count = int((is_object & table.is_matched).sum())
    class_names = [*table.classes, None]
    kind_names = list(KINDS)
    columns = {
        "image": images[outcomes.images[rows]].tolist(),
        "box": table.boxes[rows].round(1).tolist(),
        "kind": [kind_names[kind] for kind in outcomes.kinds[rows]],
        "actual": [class_names[label] for label in outcomes.actual[rows]],
        "detected": [class_names[label] for label in outcomes.detected[rows]],
        "score": [None if np.isnan(score) else score for score in table.scores[rows].tolist()],
    }
    return {
        "score": min_score,
        "objects": object_count,
        "found": matched_count,
        "recall": matched_count / object_count if object_count else None,
        "kinds": outcomes.count_errors(in_slice)
        | {"correct": int((outcomes.kinds[in_slice] == Verdict.CORRECT).sum())},
        "edges": {name: attribute.edges for name, attribute in table.attributes.items()},
        "count": int(is_listed.sum()),
        "items": to_records(columns),
    }


def list_weak_slices(evaluation: Evaluation) -> list[dict[str, Any]]:
    """Return the weakest slices at the best threshold. Each `filter` holds parameters of `ObjectQuery`."""
    table = build_object_table(evaluation.load_matches(), evaluation.threshold or 0, evaluation.load_dataset_version())
    descriptions = []
    for weak_slice in find_weak_slices(table)[:MAX_WEAK_SLICES]:
        query = {name: BAND_NAMES[name][band] for name, band in weak_slice.bands.items()}
        titles = [
            _describe_slice_band(name, band, table.attributes[name].edges) for name, band in weak_slice.bands.items()
        ]
        if weak_slice.label is not None:
            query["label"] = table.classes[weak_slice.label]
            titles.insert(0, query["label"])
        else:
            titles[0] = titles[0].capitalize()
        counts = {"objects": weak_slice.object_count, "found": weak_slice.matched_count, "recall": weak_slice.recall}
        descriptions.append({"title": ", ".join(titles), "filter": query} | counts)
    return descriptions


def format_band_range(name: str, band: int, edges: tuple[float, float]) -> str:
    """Return the range of one band of an attribute, such as "6 to 12"."""
    if name == "size":
        low_side, high_side = (f"{edge**0.5:.0f}²" for edge in edges)
        return (f"up to {low_side} px", f"{low_side} to {high_side} px", f"over {high_side} px")[band]
    low_edge, high_edge = map(int, edges)
    middle = f"{low_edge + 1} to {high_edge}" if high_edge > low_edge + 1 else str(high_edge)
    return (f"up to {low_edge}", middle, f"over {high_edge}")[band]


def _describe_slice_band(name: str, band: int, edges: tuple[float, float]) -> str:
    value_range = format_band_range(name, band, edges)
    return {
        "size": f"{BAND_NAMES[name][band]} objects",
        "brightness": f"image brightness {value_range}",
        "crowding": f"images with {value_range} objects",
    }[name]


def _select_changed_objects(
    evaluation: Evaluation, versus: Evaluation | None, table: ObjectTable, query: ObjectQuery
) -> Mask:
    """Return the objects that only `evaluation` finds (gained), or only `versus` at its best threshold (lost)."""
    if versus is None:
        raise InputError(f"change={query.change} needs another run to compare with. Set versus.")
    require_comparable(evaluation, versus)
    evalset = evaluation.load_evalset()
    other = versus.load_matches(query.iou)
    # Each evaluation leaves out its model's training images. On the others, both list the same boxes in one order.
    is_common = np.isin(evalset.images, other.evalset.images)[evalset.truth.images]
    is_common_in_other = np.isin(other.evalset.images, evalset.images)[other.evalset.truth.images]
    is_matched_by_other = other.match_scores[is_common_in_other] >= (versus.threshold or 0)
    is_gained = query.change == "gained"
    candidate_rows = np.flatnonzero(is_common)[is_matched_by_other != is_gained]
    return np.isin(table.outcomes.truth_rows, candidate_rows) & (table.is_matched == is_gained)
