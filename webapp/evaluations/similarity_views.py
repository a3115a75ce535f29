"""The Find similar page."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_POST
from django_htmx.http import HttpResponseClientRefresh

from webapp.core.access import can_change, get_request_user, require_modify_permission
from webapp.evaluations import similarity
from webapp.evaluations.crops import CropGrid
from webapp.evaluations.models import Evaluation, SimilarityJob
from webapp.evaluations.page_context import require_images, wrap_evaluation_view
from webapp.evaluations.page_query import parse_query
from webapp.jobs.models import Status

# A query counts as having no near neighbour if fewer than this fraction of training items are farther from theirs.
NOVELTY_PERCENTILE = 0.05


@wrap_evaluation_view
def show_similar(request: HttpRequest, evaluation: Evaluation) -> dict[str, Any]:
    dataset = require_images(evaluation)
    query = parse_query(request, similarity.SimilarQuery)
    similarity.validate_query(evaluation, query)
    grid = CropGrid(dataset)
    file = dataset.get_file_name(query.image)
    job = similarity.get_job(evaluation)
    context = {
        "job": job,
        "may_stop": job and can_change(get_request_user(request), job),
        "file": file,
        "noun": "box" if query.box else "image",
        "plural": "boxes" if query.box else "images",
        "train_count": len(evaluation.load_dataset_version().indices("train")),
        "source": grid.describe_crop(
            query.image, query.parse_box(), label=file, link=evaluation.build_url("errors", image=query.image)
        ),
    }
    if job is None or job.status != Status.FINISHED:
        return context
    result = similarity.find_similar(evaluation, query)
    editor_url = reverse("labelling:editor", args=[dataset.pk])
    crops = []
    for neighbour in result["neighbours"]:
        caption = f"{neighbour['similarity']:.2f} {neighbour['label'] or ''}".strip()
        title = f"{caption}, {dataset.get_file_name(neighbour['image'])}"
        fields = {
            "label": title,
            "title": title,
            "caption": caption,
            "link": f"{editor_url}?image={neighbour['image']}",
        }
        crops.append(grid.describe_crop(neighbour["image"], neighbour["box"], **fields))
    is_novel = result["percentile"] is not None and result["percentile"] < NOVELTY_PERCENTILE
    return context | {"result": result, "crops": crops, "is_novel": is_novel}


@require_POST
def start_job(request: HttpRequest, evaluation_id: int) -> HttpResponse:
    similarity.start_job(get_request_user(request), get_object_or_404(Evaluation, pk=evaluation_id))
    return HttpResponseClientRefresh()


@require_GET
def show_progress(request: HttpRequest, job_id: int) -> HttpResponse:
    job = get_object_or_404(SimilarityJob, pk=job_id)
    if not job.is_active:
        return HttpResponseClientRefresh()
    return render(request, "evaluations/waiting.html#progress", {"job": job})


@require_POST
def stop_job(request: HttpRequest, job_id: int) -> HttpResponse:
    job = get_object_or_404(SimilarityJob, pk=job_id)
    require_modify_permission(get_request_user(request), job)
    job.stop()
    return HttpResponseClientRefresh()
