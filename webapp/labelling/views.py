import re
from collections import Counter

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from detector.errors import DetectorError
from detector.evaluation.label_errors import MIN_RECALL_FOR_DELETION
from webapp.core.access import get_request_user, require_modify_permission
from webapp.datasets import editing, gallery
from webapp.datasets.models import Dataset
from webapp.datasets.views import render_dataset_page
from webapp.labelling import queue, reviews, suggestions

ISSUES_PER_PAGE = 24


@require_safe
def show_editor(request: HttpRequest, dataset_id: int) -> HttpResponse:
    """`?image=` opens that image, and the default is the first unlabelled one in the queue."""
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    if dataset.state != "ready":
        return redirect(dataset)
    require_modify_permission(get_request_user(request), dataset)
    requested_image = request.GET.get("image", "")
    if requested_image and not (
        re.fullmatch("[0-9]{1,9}", requested_image) and int(requested_image) < dataset.image_count
    ):
        raise Http404
    if requested_image:
        image_index = int(requested_image)
    else:
        image_index = next(iter(queue.reserve_upcoming_images(dataset, None, 1, queue.get_holder(request))), 0)
    active_run = suggestions.get_active_run(dataset)
    data = {
        "api": reverse("api:get_dataset", args=[dataset.pk]),
        "key": dataset.key,
        "pictures": f"{dataset.get_absolute_url()}/images",
        "tag": dataset.image_cache_tag,
        "fullSide": gallery.MAX_SIDE,
        "images": dataset.image_count,
        "image": image_index,
        "classes": editing.list_classes(dataset),
        "training": active_run and active_run.pk,
    }
    context = {"dataset": dataset, "data": data, "models": suggestions.list_model_choices(dataset)}
    return render(request, "labelling/editor.html", context)


@require_safe
def show_review(request: HttpRequest, dataset_id: int) -> HttpResponse:
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    if dataset.state != "ready":
        return redirect(dataset)
    job = dataset.reviews.last()
    if "HX-Request" in request.headers:
        if job and job.is_active:
            return render(request, "datasets/import.html#progress", {"job": job, "dataset": dataset})
        return HttpResponse(headers={"HX-Refresh": "true"})
    issues = reviews.list_open_issues(job) if job else []
    kind = request.GET.get("kind")
    counts = Counter[str](issue.kind for issue in issues)
    selected = [issue for issue in issues if kind not in counts or issue.kind == kind]
    page = Paginator(selected, ISSUES_PER_PAGE).get_page(request.GET.get("page"))
    models = suggestions.list_review_choices(dataset)
    context = {
        "review": job,
        "models": models,
        "is_model_unlisted": job and not any(job.model in dict(choices) for choices in models.values()),
        "min_recall": MIN_RECALL_FOR_DELETION,
        "total": len(issues),
        "kinds": [(key, title, counts[key]) for key, title in reviews.KIND_TITLES.items() if counts[key]],
        "kind": kind if kind in counts else "",
        "page": page,
        "cards": [reviews.build_card(dataset, issue) for issue in page],
    }
    return render_dataset_page(request, dataset, "labelling/review.html", **context)


@require_POST
def start_review(request: HttpRequest, dataset_id: int) -> HttpResponse:
    try:
        reviews.start_review(
            get_request_user(request), get_object_or_404(Dataset, pk=dataset_id), request.POST.get("model", "")
        )
    except DetectorError as error:
        messages.error(request, str(error))
    return redirect("labelling:review", dataset_id)
