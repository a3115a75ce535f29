"""The part of the Compare page that shows the verdict on two of its runs."""

from collections.abc import Sequence
from typing import Any

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRefresh

from detector.errors import DetectorError
from detector.evaluation.comparison_text import describe_basis
from webapp.core.access import get_request_user
from webapp.datasets.models import Dataset
from webapp.evaluations.models import Evaluation
from webapp.evaluations.page_context import MAX_CHOICES, NotReadyError, get_finished_evaluation, parse_id
from webapp.evaluations.services import is_outdated
from webapp.jobs.models import Status
from webapp.runs.curves import load_curves
from webapp.runs.models import Run
from webapp.studies import comparison, verdict


def select_pair(request: HttpRequest, runs: Sequence[Run]) -> list[Run]:
    """Return the runs that the parameters `a` and `b` name, by default the first two, or [] if there are fewer."""
    if len(runs) < 2:
        return []
    runs_by_id = {str(run.pk): run for run in runs}
    first = runs_by_id.get(request.GET.get("a", ""), runs[0])
    others = [run for run in runs if run != first]
    return [first, next((run for run in others if str(run.pk) == request.GET.get("b")), others[0])]


def build_verdict_context(request: HttpRequest, runs: Sequence[Run]) -> dict[str, Any]:
    """Return the context of studies/verdict.html. It has the result only if both evaluations have finished."""
    if not (pair := select_pair(request, runs)):
        return {}
    context: dict[str, Any] = {"pair": pair, "runs": runs, "colors": [runs.index(run) for run in pair]}
    if len(datasets := verdict.list_datasets(pair)) != 1:
        context["datasets"] = datasets or Dataset.objects.filter(status=Status.FINISHED).order_by("-pk")[:MAX_CHOICES]
    try:
        context["scope"] = scope = _resolve_scope(request, pair)
        query = {"dataset": scope.dataset.pk, "split": scope.split, "version": scope.version, "versus": pair[1].pk}
        context["errors_url"] = reverse("evaluations:errors", args=[pair[0].pk], query=query)
        first, second = (get_finished_evaluation(run, scope.dataset, scope.split, scope.version) for run in pair)
        return context | _build_result_context(first, second)
    except NotReadyError as error:
        return context | error.context
    except DetectorError as error:
        return context | {"problem": str(error)}


@require_http_methods(["GET", "POST"])
def update_verdict(request: HttpRequest) -> HttpResponse:
    """Render the verdict alone. A POST first queues the evaluations that it needs."""
    runs, _ = comparison.find_runs(request.GET.getlist("runs"))
    if not (pair := select_pair(request, runs)):
        return HttpResponseClientRefresh()  # a run has been deleted
    if request.method == "POST":
        verdict.start_evaluations(get_request_user(request), pair, _resolve_scope(request, pair))
    return render(request, "studies/verdict.html", {"verdict": build_verdict_context(request, runs)})


@require_http_methods(["POST"])
def time_pair(request: HttpRequest, first_id: int, second_id: int) -> HttpResponse:
    """Measure the latency of two evaluations' models, and render the table of costs."""
    first, second = (
        get_object_or_404(Evaluation, pk=pk, status=Status.FINISHED, dataset__isnull=False)
        for pk in (first_id, second_id)
    )
    if not (first.run.has_model or second.run.has_model):
        raise Http404
    problem = ""
    try:
        verdict.measure_latencies(first, second)
    except DetectorError as error:
        problem = str(error)
    costs = _build_cost_context(first, second) | {"problem": problem}
    return render(request, "studies/verdict.html#costs", {"costs": costs})


def _resolve_scope(request: HttpRequest, pair: Sequence[Run]) -> verdict.Scope:
    dataset_id, version = (parse_id(text) if (text := request.GET.get(key)) else None for key in ("dataset", "version"))
    dataset = Dataset.objects.filter(pk=dataset_id).first() if dataset_id else None
    return verdict.resolve_scope(pair, dataset, version, request.GET.get("split") or None)


def _build_result_context(first: Evaluation, second: Evaluation) -> dict[str, Any]:
    result = verdict.build_verdict(first, second)
    classes, sizes = (
        {name: row for name, row in result[key].items() if row["objects"]} for key in ("classes", "sizes")
    )
    # All bars share one axis. An interval that reaches beyond it is cut off.
    limit = max(2 * max(abs(row["difference"]) for row in (*classes.values(), *sizes.values())), 0.01)

    def build_links(**filters: str) -> dict[str, str]:
        return {
            f"{change}_url": second.build_url("errors", view="objects", versus=first.run_id, change=change, **filters)
            for change in ("gained", "lost")
        }

    def describe_row(name: str, row: dict[str, Any], filter_key: str) -> dict[str, Any]:
        values = {"low": row["interval"][0], "point": row["difference"], "high": row["interval"][1]}
        bar = {key: f"{50 + 50 * min(max(value / limit, -1), 1):.1f}%" for key, value in values.items()}
        return row | build_links(**{filter_key: name}) | {"name": name, "bar": bar}

    class_rows = [describe_row(name, row, "label") for name, row in classes.items()]
    return build_links() | {
        "result": result,
        "basis": describe_basis(result),
        "unfinished": [side for side in (first, second) if side.run.is_active],
        "is_outdated": any(map(is_outdated, (first, second))),
        "tables": {
            "class": sorted(class_rows, key=lambda row: (not row["leader"], -abs(row["difference"]))),
            "size": [describe_row(name, row, "size") for name, row in sizes.items()],
        },
        "costs": _build_cost_context(first, second),
    }


def _build_cost_context(first: Evaluation, second: Evaluation) -> dict[str, Any]:
    latencies = verdict.read_latencies(first, second) or {}
    sides = [
        {
            "evaluation": side,
            "run": side.run,
            "epochs": load_curves(side.run).epoch,
            "milliseconds": latencies.get(side.run.key),
            "megabytes": side.run.model_path.stat().st_size / 1e6 if side.run.has_model else None,
        }
        for side in (first, second)
    ]
    return {
        "sides": sides,
        "hardware": latencies.get("hardware"),
        "has_model": first.run.has_model or second.run.has_model,
    }
