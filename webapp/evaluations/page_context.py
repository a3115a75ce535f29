"""The context that a run's Evaluate, Errors and Predictors pages share, and the page shown until it is ready."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_GET

from detector.errors import DetectorError
from webapp.core.access import can_change, get_request_user
from webapp.datasets.models import Dataset
from webapp.evaluations import services
from webapp.evaluations.models import DELETED_DATASET_PREFIX, Evaluation
from webapp.evaluations.predictions import list_covered_splits
from webapp.jobs.models import Status
from webapp.runs.models import Run

MAX_CHOICES = 200


class NotReadyError(Exception):
    """An evaluation that the page needs has no results yet. `context` is for waiting.html."""

    def __init__(self, **context: Any) -> None:
        self.context = context


def parse_id(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 19):
        raise Http404
    return int(text)


def get_finished_evaluation(run: Run, dataset: Dataset, split: str | None, version: int) -> Evaluation:
    try:
        split = services.validate_split(run, dataset, split, version)
    except DetectorError as error:
        raise NotReadyError(problem=str(error)) from None
    evaluation = run.evaluations.filter(dataset=dataset, split=split, dataset_version=version).first()
    # While a run trains, each checkpoint would restart the evaluation, so its page offers a button instead.
    if not evaluation or (services.is_outdated(evaluation) and not run.is_active):
        raise NotReadyError(subject=run, split=split)
    if evaluation.status != Status.FINISHED:
        raise NotReadyError(subject=run, split=split, job=evaluation)
    return evaluation


def _get_selected_source(request: HttpRequest, run: Run) -> Dataset | Evaluation | None:
    """Return the dataset that the URL selects, or for a deleted dataset its remaining evaluation."""
    text = request.GET.get("dataset", "")
    if text.startswith(DELETED_DATASET_PREFIX):
        return get_object_or_404(run.evaluations, pk=parse_id(text.removeprefix(DELETED_DATASET_PREFIX)), dataset=None)
    if text and (dataset := Dataset.objects.filter(pk=parse_id(text)).first()):
        return dataset
    evaluations = run.evaluations.order_by("pk")
    if text:  # a URL from before the dataset was deleted
        return evaluations.filter(dataset=None).last()
    return run.dataset or ((last := evaluations.last()) and (last.dataset or last))


def _list_dataset_choices(run: Run) -> list[tuple[str, str]]:
    datasets = Dataset.objects.filter(status=Status.FINISHED).order_by("-pk").values_list("pk", "name")
    if run.is_predictions:
        datasets = datasets.filter(runs=run)
    orphaned = run.evaluations.filter(dataset=None).order_by("-pk")
    return [
        *((str(pk), name) for pk, name in datasets[:MAX_CHOICES]),
        *(
            (evaluation.choice, f"{evaluation.dataset_name[:40]} (deleted), {evaluation.split}")
            for evaluation in orphaned
        ),
    ]


def _build_dataset_context(request: HttpRequest, run: Run, dataset: Dataset) -> dict[str, Any]:
    text = request.GET.get("version")
    version = min(parse_id(text), services.get_newest_version(dataset)) if text else 0
    version = version or services.get_default_version(run, dataset)
    splits = list_covered_splits(run, dataset, dataset.load(version)) if dataset.status == Status.FINISHED else []
    context = {"dataset": dataset, "choice": str(dataset.pk), "version": version, "splits": splits}
    return context | {"split": request.GET.get("split")}


def wrap_evaluation_view(view: Callable[..., dict[str, Any]]) -> Callable[..., HttpResponse]:
    """Decorate a view that takes a finished evaluation and returns the context for the template of its own name."""

    @require_GET
    @wraps(view)
    def render_page(request: HttpRequest, run_id: int, **arguments: int) -> HttpResponse:
        run = get_object_or_404(Run, pk=run_id)
        source = _get_selected_source(request, run)
        context: dict[str, Any] = {"run": run, "choices": _list_dataset_choices(run)}
        if not source:
            return render(request, "evaluations/waiting.html", context)
        try:
            if isinstance(source, Dataset):
                context |= _build_dataset_context(request, run, source)
                source = get_finished_evaluation(run, source, context["split"], context["version"])
                context |= {"outdated": services.is_outdated(source), "newer_labels": services.has_newer_labels(source)}
            context |= {"evaluation": source, "split": source.split, "choice": source.choice}
            context |= view(request, source, **arguments)
        except NotReadyError as error:
            context["may_stop"] = "job" in error.context and can_change(get_request_user(request), error.context["job"])
            return render(request, "evaluations/waiting.html", context | error.context)
        return render(request, f"evaluations/{view.__name__}.html", context)

    return render_page


def require_images(evaluation: Evaluation) -> Dataset:
    """Return the evaluation's dataset, for the pages that show its images."""
    if not evaluation.dataset:
        raise NotReadyError(gone=True)
    return evaluation.dataset
