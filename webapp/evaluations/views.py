"""A run's Evaluate, Errors and Predictors pages. Each shows one evaluation, and starts it if there is none."""

from typing import Any

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.core.paginator import Paginator
from django.forms import FloatField
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_POST
from django_htmx.http import HttpResponseClientRedirect, HttpResponseClientRefresh

from detector.errors import InputError
from detector.evaluation.coco import SIZES
from detector.evaluation.counting import MIN_CLASS_OBJECTS
from detector.evaluation.predictors import SIZE_EDGES
from detector.evaluation.report_warnings import list_warnings
from detector.model_card import read_card
from webapp.core.access import can_change, get_request_user, require_modify_permission
from webapp.core.csv import build_csv_response
from webapp.datasets import versions
from webapp.datasets.models import Dataset
from webapp.evaluations import figures, object_views, services
from webapp.evaluations.counts import CRITERIA, build_count_rows
from webapp.evaluations.models import Evaluation
from webapp.evaluations.objects import format_band_range
from webapp.evaluations.page_context import (
    MAX_CHOICES,
    parse_id,
    require_images,
    wrap_evaluation_view,
)
from webapp.evaluations.page_query import get_versus_evaluation
from webapp.evaluations.predictors import describe_crops, describe_predictors
from webapp.jobs.models import Status
from webapp.runs.models import Run

CROPS_PER_PAGE = 48
CROPS_PER_CARD = 5


@wrap_evaluation_view
def evaluation(request: HttpRequest, evaluation: Evaluation) -> dict[str, Any]:
    report = evaluation.load_report()
    run = evaluation.run
    card = None if run.is_predictions else read_card(run.directory)
    classes = [
        report["classes"][name] | {"name": name, "label": label, "link": evaluation.build_url("errors", label=name)}
        for label, name in enumerate(report["classes"])
        if report["classes"][name]["objects"]
    ]
    confused_cells = [cell for cell in report["confusion"] if "wrong_class" in cell["kinds"]]
    return {
        "report": report,
        "remarks": list_warnings(report),
        "classes": classes,
        "errors": [
            {
                "name": name,
                "help": text,
                "count": report["errors"][kind],
                "cost": report["error_costs"][kind],
                "link": evaluation.build_url("errors", view="objects", error=kind),
            }
            for kind, (name, text) in figures.ERRORS.items()
        ],
        "max_cost": max(*report["error_costs"].values(), 0.001),
        "sizes": [
            {
                "name": size,
                "ap": report[f"ap_{size}"],
                "range": format_band_range("size", band, SIZE_EDGES),
                "link": evaluation.build_url("errors", view="objects", size=size),
            }
            for band, size in enumerate(SIZES)
        ],
        "count_rows": build_count_rows(report, card),
        "criteria": list(zip(CRITERIA, ("Best F1 per class", "Best count per class"), strict=True)),
        "min_class_objects": MIN_CLASS_OBJECTS,
        "confused": [
            cell | {"link": evaluation.build_url("errors") + figures.build_cell_query(cell["actual"], cell["detected"])}
            for cell in sorted(confused_cells, key=lambda cell: -cell["count"])[:6]
        ],
        "card": card,
        "slider_threshold": card.min_score if card else report["best"]["threshold"],
        "may_adopt": card and can_change(get_request_user(request), run) and not run.is_active,
        "pr_curves": figures.plot_pr_curves(evaluation, report),
        "thresholds": figures.plot_thresholds(evaluation, report),
        "confusion": figures.plot_confusion(evaluation, report),
    }


def browse_errors(request: HttpRequest, run_id: int) -> HttpResponse:
    return (object_views.show_objects if request.GET.get("view") == "objects" else errors)(request, run_id)


@wrap_evaluation_view
def errors(request: HttpRequest, evaluation: Evaluation) -> dict[str, Any]:
    require_images(evaluation)
    versus_evaluation = get_versus_evaluation(request, evaluation)
    sides = [evaluation, versus_evaluation] if versus_evaluation else [evaluation]
    versus = versus_evaluation.run if versus_evaluation else None
    other_runs = Run.objects.exclude(pk=evaluation.run_id).exclude(status=Status.QUEUED, step=0).order_by("-pk")
    return {
        "sides": sides,
        "unfiltered": evaluation.build_url("errors", versus=versus.pk if versus else ""),
        "versus": versus,
        "versus_gone": request.GET.get("versus") and not versus,
        "others": other_runs.values("pk", "name")[:MAX_CHOICES],
        "classes": evaluation.load_evalset().classes,
        "errors": figures.ERRORS,
        "setup": {
            "sides": [
                {"id": side.pk, "api": reverse("api:evaluation_images", args=[side.pk]), "threshold": side.threshold}
                for side in sides
            ],
            "errors": {kind: name for kind, (name, _) in figures.ERRORS.items()},
            "inspect": reverse("detection:inspect", args=[evaluation.run_id]),
            "similar": evaluation.build_url("similar"),
            "objects": evaluation.build_url("errors", view="objects", versus=versus.pk if versus else ""),
        },
    }


@wrap_evaluation_view
def predictors(request: HttpRequest, evaluation: Evaluation) -> dict[str, Any]:
    require_images(evaluation)
    descriptions = describe_predictors(evaluation)
    return {
        "predictors": [
            summary
            | {"crops": describe_crops(evaluation, profile.wins[:CROPS_PER_CARD])}
            | {"link": evaluation.build_url("predictor", profile.predictor)}
            for summary, profile in descriptions
        ],
        "won": sum(summary["wins"] for summary, _ in descriptions),
        "sizes": figures.plot_won_sizes([profile for _, profile in descriptions]),
    }


@wrap_evaluation_view
def predictor(request: HttpRequest, evaluation: Evaluation, index: int) -> dict[str, Any]:
    require_images(evaluation)
    descriptions = describe_predictors(evaluation)
    if index >= len(descriptions):
        raise Http404("This model has no such predictor.")
    summary, profile = descriptions[index]
    page = Paginator(range(len(profile.wins)), CROPS_PER_PAGE).get_page(request.GET.get("page"))
    return {
        "predictor": summary,
        "links": [evaluation.build_url("predictor", other) for other in range(len(descriptions))],
        "overview": evaluation.build_url("predictors"),
        "errors": evaluation.build_url("errors", predictor=index),
        "page": page,
        "crops": describe_crops(evaluation, profile.wins[list(page)]),
        "sizes": figures.plot_won_sizes([profile for _, profile in descriptions], index),
    }


@require_POST
def start(request: HttpRequest, run_id: int, dataset_id: int, split: str) -> HttpResponse:
    """`version` in the query is a number, or "newest" for the current labels."""
    run = get_object_or_404(Run, pk=run_id)
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    user = get_request_user(request)
    version = request.GET.get("version")
    if version == "newest":
        new_evaluation = services.evaluate(
            user, run, dataset, split, versions.ensure_current_version(user, dataset).number
        )
        return HttpResponseClientRedirect(new_evaluation.build_url("evaluation"))
    services.evaluate(user, run, dataset, split, parse_id(version) if version else None)
    return HttpResponseClientRefresh()


@require_GET
def progress(request: HttpRequest, evaluation_id: int) -> HttpResponse:
    job = get_object_or_404(Evaluation, pk=evaluation_id)
    return (
        render(request, "evaluations/waiting.html#progress", {"job": job})
        if job.is_active
        else HttpResponseClientRefresh()
    )


@require_POST
def stop(request: HttpRequest, evaluation_id: int) -> HttpResponse:
    job = get_object_or_404(Evaluation, pk=evaluation_id)
    require_modify_permission(get_request_user(request), job)
    job.stop()
    return HttpResponseClientRefresh()


@require_POST
def adopt(request: HttpRequest, evaluation_id: int) -> HttpResponse:
    job = get_object_or_404(Evaluation, pk=evaluation_id)
    try:
        score = FloatField(required=False).clean(request.POST.get("score"))
    except ValidationError:
        raise InputError("The score threshold must be a number.") from None
    criterion = next((name for name in CRITERIA if name == request.POST.get("per_class")), None)
    card = services.adopt_threshold(get_request_user(request), job, score, criterion)
    threshold_text = "per-class thresholds" if card.class_min_scores else f"a confidence of {card.min_score:g}"
    messages.success(request, f"This model now detects at {threshold_text} by default.")
    return redirect(job.build_url("evaluation"))


@require_GET
def classes_csv(request: HttpRequest, evaluation_id: int) -> HttpResponse:
    classes = services.require_finished(get_object_or_404(Evaluation, pk=evaluation_id)).load_report()["classes"]
    header = ["class", *next(iter(classes.values()))]
    return build_csv_response("ap-by-class.csv", header, ([name, *row.values()] for name, row in classes.items()))
