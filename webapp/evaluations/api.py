from typing import Any, Literal

import numpy as np
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from ninja import Field, Query, Router, Schema, Status

from detector.errors import InputError
from detector.evaluation.browsing import describe_image
from detector.evaluation.export import encode_coco_labels, encode_coco_results
from detector.evaluation.report import build_report
from webapp.core.access import get_request_user, require_modify_permission
from webapp.datasets.models import Dataset
from webapp.evaluations import services, similarity
from webapp.evaluations.browsing import ImageQuery, describe_image_file, list_images
from webapp.evaluations.counts import Criterion
from webapp.evaluations.models import Evaluation, SimilarityJob
from webapp.evaluations.objects import ObjectApiQuery, list_objects, list_weak_slices
from webapp.evaluations.predictors import describe_predictors
from webapp.runs.models import Run

router = Router(tags=["evaluation"])


class EvaluationIn(Schema):
    dataset: int | None = Field(None, description="By default, the one that the run trained on.")
    split: Literal["train", "val", "test", "all"] | None = Field(None, description="By default val.")
    version: int | None = Field(
        None, ge=1, lt=2**31, description="Of the dataset. By default the one that the run trained on, or the newest."
    )


class EvaluationOut(Schema):
    id: int
    run: int = Field(validation_alias="run_id")
    dataset: int | None = Field(validation_alias="dataset_id", description="null once it has been deleted.")
    version: int = Field(validation_alias="dataset_version")
    split: str
    step: int
    status: str
    progress: float | None
    error: str
    ap: float | None
    ap50: float | None
    threshold: float | None


class SimilarityJobOut(Schema):
    status: str
    progress: float | None
    error: str


def _get_finished(evaluation_id: int) -> Evaluation:
    return services.require_finished(get_object_or_404(Evaluation, pk=evaluation_id))


@router.post("/runs/{int:run_id}/evaluations", response=EvaluationOut)
def start_evaluation(request: HttpRequest, run_id: int, body: EvaluationIn) -> Evaluation:
    """Score the run's latest checkpoint. If that has been done already, this returns the result at once."""
    run = get_object_or_404(Run, pk=run_id)
    dataset = run.dataset if body.dataset is None else get_object_or_404(Dataset, pk=body.dataset)
    if not dataset:
        raise InputError("This run has no dataset of its own. Name one with `dataset`.")
    return services.evaluate(get_request_user(request), run, dataset, body.split, body.version)


@router.get("/runs/{int:run_id}/evaluations", response=list[EvaluationOut])
def list_evaluations(request: HttpRequest, run_id: int) -> list[Evaluation]:
    return list(get_object_or_404(Run, pk=run_id).evaluations.order_by("pk"))


@router.get("/evaluations/{int:evaluation_id}", response=EvaluationOut)
def get_evaluation(request: HttpRequest, evaluation_id: int) -> Evaluation:
    return get_object_or_404(Evaluation, pk=evaluation_id)


@router.delete("/evaluations/{int:evaluation_id}", response={204: None})
def delete_evaluation(request: HttpRequest, evaluation_id: int) -> Status[None]:
    evaluation = get_object_or_404(Evaluation, pk=evaluation_id)
    require_modify_permission(get_request_user(request), evaluation)
    evaluation.delete()
    return Status(204, None)


@router.get("/evaluations/{int:evaluation_id}/report")
def evaluation_report(request: HttpRequest, evaluation_id: int, iou: float = Query(0.5, gt=0, lt=1)) -> dict[str, Any]:
    """What `immlab evaluate --json` prints. `iou` applies to VOC AP, F1, errors and the confusion matrix."""
    evaluation = _get_finished(evaluation_id)
    report = evaluation.load_report()
    return report if iou == report["iou"] else report | build_report(evaluation.load_evalset(), iou)


@router.get("/evaluations/{int:evaluation_id}/detections")
def evaluation_detections(request: HttpRequest, evaluation_id: int) -> HttpResponse:
    """Every detection, unrounded, as a COCO results file."""
    evaluation = _get_finished(evaluation_id)
    return HttpResponse(
        encode_coco_results(evaluation.load_evalset(), evaluation.load_dataset_version()),
        content_type="application/json",
    )


@router.get("/evaluations/{int:evaluation_id}/labels")
def evaluation_labels(request: HttpRequest, evaluation_id: int) -> HttpResponse:
    """The labels that were scored, as a COCO annotation file. With the detections, pycocotools gives the same AP."""
    evaluation = _get_finished(evaluation_id)
    return HttpResponse(
        encode_coco_labels(evaluation.load_evalset(), evaluation.load_dataset_version()),
        content_type="application/json",
    )


@router.post("/evaluations/{int:evaluation_id}/threshold", response=EvaluationOut)
def adopt_threshold(
    request: HttpRequest, evaluation_id: int, score: float | None = None, per_class: Criterion | None = None
) -> Evaluation:
    """Make `score`, or else the one with the best F1, the model's default for detection.

    `per_class` gives each class the threshold with its best F1 or its best count. Without it, they are removed.
    """
    evaluation = _get_finished(evaluation_id)
    services.adopt_threshold(get_request_user(request), evaluation, score, per_class)
    return evaluation


@router.get("/evaluations/{int:evaluation_id}/images")
def evaluation_images(request: HttpRequest, evaluation_id: int, query: Query[ImageQuery]) -> dict[str, Any]:
    """Images with their true and false positives and misses, worst first."""
    versus = None if query.versus is None else _get_finished(query.versus)
    return list_images(_get_finished(evaluation_id), versus, query)


@router.get("/evaluations/{int:evaluation_id}/images/{int:image}")
def evaluation_image(request: HttpRequest, evaluation_id: int, image: int) -> dict[str, Any]:
    """One image's ground-truth boxes and detections. `verdict`, `iou`, `target` and `found_at` follow `ious`."""
    evaluation = _get_finished(evaluation_id)
    evalset = evaluation.load_evalset()
    positions = np.flatnonzero(evalset.images == image)
    if not positions.size:
        raise Http404("This image is not in the split that was evaluated.")
    width, height = evaluation.load_dataset_version().sizes[image].tolist()
    description = describe_image_file(evaluation.require_dataset(), image) | {"width": width, "height": height}
    return description | describe_image(evalset, int(positions[0]))


@router.get("/evaluations/{int:evaluation_id}/objects")
def list_evaluation_objects(request: HttpRequest, evaluation_id: int, query: Query[ObjectApiQuery]) -> dict[str, Any]:
    """A slice's recall, and its objects and false detections, errors first."""
    versus = None if query.versus is None else _get_finished(query.versus)
    return list_objects(_get_finished(evaluation_id), versus, query)


@router.get("/evaluations/{int:evaluation_id}/slices")
def list_evaluation_slices(request: HttpRequest, evaluation_id: int) -> dict[str, Any]:
    """The slices whose recall is clearly below the rest, weakest first."""
    return {"slices": list_weak_slices(_get_finished(evaluation_id))}


@router.post("/evaluations/{int:evaluation_id}/similarity-index", response=SimilarityJobOut)
def start_similarity_index(request: HttpRequest, evaluation_id: int) -> SimilarityJob:
    """Index the training images of the evaluation's dataset version, unless that is done or under way."""
    return similarity.start_job(get_request_user(request), _get_finished(evaluation_id))


@router.get("/evaluations/{int:evaluation_id}/similarity-index", response=SimilarityJobOut)
def get_similarity_index(request: HttpRequest, evaluation_id: int) -> SimilarityJob:
    if job := similarity.get_job(_get_finished(evaluation_id)):
        return job
    raise Http404("The training images of this dataset version have not been indexed.")


@router.get("/evaluations/{int:evaluation_id}/similar")
def find_similar(request: HttpRequest, evaluation_id: int, query: Query[similarity.SimilarQuery]) -> dict[str, Any]:
    """The training images, or with `box` the training boxes, that look most like this one."""
    return similarity.find_similar(_get_finished(evaluation_id), query)


@router.get("/evaluations/{int:evaluation_id}/predictors")
def evaluation_predictors(request: HttpRequest, evaluation_id: int) -> dict[str, Any]:
    """What each predictor wins, at IoU 0.5 and the score with the best F1."""
    return {"predictors": [summary for summary, _ in describe_predictors(_get_finished(evaluation_id))]}
