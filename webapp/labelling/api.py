from typing import Any

import msgspec
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from ninja import Query, Router

from detector.errors import InputError
from webapp.core.access import get_request_user, require_modify_permission
from webapp.core.errors import Conflict
from webapp.datasets import editing
from webapp.datasets.models import Dataset
from webapp.detection.services import find_model
from webapp.labelling import queue, reviews, suggestions
from webapp.labelling.models import Dismissal, Review
from webapp.labelling.schemas import (
    MODEL_DESCRIPTION,
    ClassesOut,
    ClassIn,
    DismissalIn,
    DismissalOut,
    LabelsIn,
    LabelsOut,
    QueueOut,
    RenameIn,
    ReviewIn,
    ReviewOut,
    SuggestionsOut,
)
from webapp.runs.models import Run
from webapp.runs.schemas import RunOut

router = Router(tags=["labelling"])


@router.get("/datasets/{int:dataset_id}/images/{int:index}/labels", response=LabelsOut, exclude_unset=True)
def get_labels(request: HttpRequest, response: HttpResponse, dataset_id: int, index: int) -> dict[str, Any]:
    """Image indices start at 0 and never change. The ETag header is for `If-Match`."""
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    return _serialize_labels(response, dataset, index, editing.read_labels(dataset, index))


@router.put("/datasets/{int:dataset_id}/images/{int:index}/labels", response=LabelsOut, exclude_unset=True)
def put_labels(
    request: HttpRequest, response: HttpResponse, dataset_id: int, index: int, body: LabelsIn
) -> dict[str, Any]:
    """Marks the image labelled, unless `confirmed` is false. A new label adds a class. 409 if `If-Match` is stale."""
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    if body.clear and body.boxes:
        raise InputError("clear=true requires empty `boxes`. To store unconfirmed boxes, send confirmed=false.")
    excluded = editing.read_labels(dataset, index).excluded if body.excluded is None else body.excluded
    labels = editing.Labels(
        [editing.Box(**box.dict()) for box in body.boxes], body.confirmed and not body.clear, excluded
    )
    if_match = request.headers.get("If-Match")
    saved = editing.write_labels(get_request_user(request), dataset, index, labels, if_match, body.follow_renames)
    return _serialize_labels(response, dataset, index, saved)


def _serialize_labels(response: HttpResponse, dataset: Dataset, index: int, labels: editing.Labels) -> dict[str, Any]:
    response["ETag"] = labels.etag
    width, height = dataset.load_base().sizes[index].tolist()
    return {"image": dataset.get_file_name(index), "width": width, "height": height, **msgspec.to_builtins(labels)}


@router.get("/datasets/{int:dataset_id}/classes", response=ClassesOut)
def list_classes(request: HttpRequest, dataset_id: int) -> dict[str, Any]:
    return {"classes": editing.list_classes(get_object_or_404(Dataset, pk=dataset_id))}


@router.post("/datasets/{int:dataset_id}/classes", response=ClassesOut)
def add_class(request: HttpRequest, dataset_id: int, body: ClassIn) -> dict[str, Any]:
    editing.add_class(get_request_user(request), get_object_or_404(Dataset, pk=dataset_id), body.name)
    return list_classes(request, dataset_id)


@router.post("/datasets/{int:dataset_id}/classes/rename", response=ClassesOut)
def rename_class(request: HttpRequest, dataset_id: int, body: RenameIn) -> dict[str, Any]:
    editing.rename_class(get_request_user(request), get_object_or_404(Dataset, pk=dataset_id), body.name, body.to)
    return list_classes(request, dataset_id)


@router.post("/datasets/{int:dataset_id}/classes/delete", response=ClassesOut)
def delete_class(request: HttpRequest, dataset_id: int, body: ClassIn) -> dict[str, Any]:
    """Deletes a class. 409 if any box has it."""
    editing.delete_class(get_request_user(request), get_object_or_404(Dataset, pk=dataset_id), body.name)
    return list_classes(request, dataset_id)


@router.get("/datasets/{int:dataset_id}/next", response=QueueOut)
def list_next_images(
    request: HttpRequest,
    dataset_id: int,
    after: int | None = Query(None, ge=0, lt=2**31),
    count: int = Query(3, ge=1, le=1000),
    reserve: bool = Query(False, description="Reserves these images and `after` for ten minutes."),
) -> dict[str, Any]:
    """Lists the unlabelled images after the image `after`. Those that other labellers have reserved come last."""
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    if reserve:
        require_modify_permission(get_request_user(request), dataset)
        images = queue.reserve_upcoming_images(dataset, after, count, queue.get_holder(request))
    else:
        images = queue.list_upcoming_images(dataset, after, count, queue.get_holder(request))
    return {"images": images, "labelled": dataset.labelled_count, "unlabelled": dataset.unlabelled_count}


@router.get("/datasets/{int:dataset_id}/images/{int:index}/suggestions", response=SuggestionsOut)
def get_suggestions(
    request: HttpRequest, dataset_id: int, index: int, model: str = Query(description=MODEL_DESCRIPTION)
) -> dict[str, Any]:
    """Returns a model's boxes, and stores nothing. To accept them, PUT them as the image's labels."""
    return suggestions.suggest_boxes(get_object_or_404(Dataset, pk=dataset_id), index, find_model(model))


@router.post("/datasets/{int:dataset_id}/train", response=RunOut)
def train_on_labelled(request: HttpRequest, dataset_id: int) -> Run:
    """Queues a short run on the images labelled so far, or returns the active one."""
    return suggestions.launch_labelling_run(get_request_user(request), get_object_or_404(Dataset, pk=dataset_id))


@router.post("/datasets/{int:dataset_id}/review", response=ReviewOut)
def start_review(request: HttpRequest, dataset_id: int, body: ReviewIn) -> dict[str, Any]:
    """Queues a model's search for label errors."""
    return _serialize_review(
        reviews.start_review(get_request_user(request), get_object_or_404(Dataset, pk=dataset_id), str(body.model)), 0
    )


@router.get("/datasets/{int:dataset_id}/review", response=ReviewOut)
def get_review(request: HttpRequest, dataset_id: int, limit: int = Query(1000, ge=1, le=100_000)) -> dict[str, Any]:
    review = get_object_or_404(Dataset, pk=dataset_id).reviews.last()
    if not review:
        raise Conflict("This dataset has not been reviewed. POST a model to this URL first.")
    return _serialize_review(review, limit)


def _serialize_review(review: Review, limit: int) -> dict[str, Any]:
    issues = reviews.list_open_issues(review)  # this may queue the review again, so its status is read afterwards
    return vars(review) | {"suspects": [issue._asdict() for issue in issues[:limit]]}


@router.post("/datasets/{int:dataset_id}/dismissals", response=DismissalOut)
def dismiss_issue(request: HttpRequest, dataset_id: int, body: DismissalIn) -> Dismissal:
    """Hides an issue in this review and later ones."""
    return reviews.dismiss_issue(get_request_user(request), get_object_or_404(Dataset, pk=dataset_id), **body.dict())


@router.delete("/datasets/{int:dataset_id}/dismissals/{int:dismissal_id}", response={204: None})
def delete_dismissal(request: HttpRequest, dataset_id: int, dismissal_id: int) -> HttpResponse:
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    require_modify_permission(get_request_user(request), dataset)
    get_object_or_404(dataset.dismissals, pk=dismissal_id).delete()
    return HttpResponse(status=204)
