import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from django.contrib import messages
from django.contrib.auth.models import User
from django.core.paginator import Paginator
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.http import content_disposition_header
from django.utils.text import slugify
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from detector.errors import DetectorError
from detector.recipe import RecipeError
from webapp.charts.figure import Figure
from webapp.charts.offline import render_inline_assets
from webapp.charts.responses import encode_figure, make_figure_response
from webapp.core.access import can_change, get_request_user
from webapp.core.csv import build_csv_response
from webapp.evaluations.page_context import parse_id
from webapp.jobs.models import Status
from webapp.runs.models import Run
from webapp.runs.recipe_text import is_unset
from webapp.studies import comparison, forms, services, teaching
from webapp.studies.figures import build_comparison_sections
from webapp.studies.grid import MAX_RUNS, format_value
from webapp.studies.models import Member, Study
from webapp.studies.overview import Overview, build_runs_table, derive_status
from webapp.studies.results import EVALUATION_METRICS, METRICS, ScoredRun, score_runs
from webapp.studies.verdict_views import build_verdict_context
from webapp.studies.x_axes import X_AXES

PAGE_SIZE = 25
MAX_RUN_CHOICES = 200


@require_http_methods(["GET", "POST"])
def list_studies(request: HttpRequest) -> HttpResponse:
    """List the studies. A POST launches the thesis study."""
    form = forms.ThesisForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        try:
            fixed = {"backbone": form.cleaned_data["backbone"]}
            study = services.launch_thesis_study(get_request_user(request), form.cleaned_data["dataset"], fixed)
            return redirect("studies:detail", study.pk)
        except RecipeError as error:
            form.add_error("dataset" if "dataset" in error.problems else "backbone", list(error.problems.values()))
    studies = Study.objects.select_related("dataset").order_by("-pk")
    page = Paginator(studies, PAGE_SIZE).get_page(request.GET.get("page"))
    run_counts: dict[int, dict[str, int]] = defaultdict(dict)
    members = Member.objects.filter(study__in=list(page))
    for study_id, status, count in members.values_list("study", "run__status").annotate(Count("pk")):
        run_counts[study_id][status] = count
    rows = [
        {
            "study": study,
            "status": derive_status(run_counts[study.pk]),
            "done": run_counts[study.pk].get(Status.FINISHED, 0),
            "runs": sum(run_counts[study.pk].values()),
        }
        for study in page
    ]
    is_active = any(row["status"] in (Status.QUEUED, Status.RUNNING) for row in rows)
    return render(request, "studies/list.html", {"form": form, "page": page, "rows": rows, "active": is_active})


@require_http_methods(["GET", "POST"])
def create_study(request: HttpRequest) -> HttpResponse:
    """Show or submit the study form. A POST from htmx only validates the grid, while it is being typed."""
    initial = {}
    if (source_id := request.GET.get("clone", "")).isdecimal():
        initial = forms.build_initial(get_object_or_404(Study, pk=int(source_id[:18])))
    form = forms.StudyForm(request.POST if request.method == "POST" else None, initial=initial)
    context: dict[str, Any] = {"form": form, "choices": forms.list_setting_choices(), "limit": MAX_RUNS}
    is_preview = "HX-Request" in request.headers
    try:
        if form.is_valid():
            context["plan"] = plan = form.build_plan(get_request_user(request))
            if not is_preview:
                data = form.cleaned_data
                study = services.launch(get_request_user(request), data["dataset"], data["recipe"], plan, data["name"])
                return redirect("studies:detail", study.pk)
    except RecipeError as error:
        context["problems"] = error.problems
    return render(request, "studies/new.html#plan" if is_preview else "studies/new.html", context)


def _render_page_or_update(
    request: HttpRequest, template: str, context: dict[str, Any], partials: Iterable[str]
) -> HttpResponse:
    """Render the full page or, given a `known` parameter, its `partials` and the figures whose checksums it lacks."""
    figures: dict[str, Figure] = dict(context.get("summary", {}))
    for section in context["sections"]:
        figures |= section.figures
    checksums = {key: f"{zlib.crc32(encode_figure([key, figure])):x}" for key, figure in figures.items()}
    state = {"known": ".".join(checksums.values()), "active": context["active"]}
    if "known" not in request.GET:
        return render(request, template, context | {"state": state})
    known_checksums = request.GET["known"].split(".")
    changed_figures = {key: figure for key, figure in figures.items() if checksums[key] not in known_checksums}
    html = {partial: render_to_string(f"{template}#{partial}", context, request) for partial in partials}
    return make_figure_response(state | {"figures": changed_figures, "parts": html})


@require_GET
def show_study(request: HttpRequest, study_id: int) -> HttpResponse:
    overview = Overview(get_object_or_404(Study, pk=study_id))
    metric = request.GET["metric"] if request.GET.get("metric") in METRICS else overview.default_metric
    axis_keys = [key for key, _ in overview.axes] + ["", ""]
    row_key = request.GET.get("rows", axis_keys[0])
    column_key = request.GET.get("columns", axis_keys[1])
    context = {
        "study": overview.study,
        "overview": overview,
        "active": overview.is_active,
        "can_change": can_change(get_request_user(request), overview.study),
        "metrics": METRICS,
        "chosen": {"metric": metric, "rows": row_key, "columns": column_key},
        "summary": overview.build_summary_figures([metric], row_key, column_key),
        "sections": overview.build_sections(),
    }
    return _render_page_or_update(request, "studies/detail.html", context, ["progress", "results"])


@require_GET
def download_html(request: HttpRequest, study_id: int) -> HttpResponse:
    overview = Overview(get_object_or_404(Study, pk=study_id))
    context = {
        "study": overview.study,
        "overview": overview,
        "metrics": METRICS,
        "offline": True,
        "assets": render_inline_assets(),
        "summary": overview.build_summary_figures(list(METRICS)),
        "sections": overview.build_sections(),
    }
    # Rendered without the request, so that no CSRF token ends up in a file that may be shared.
    response = HttpResponse(render_to_string("studies/offline.html", context))
    response["Content-Disposition"] = str(content_disposition_header(True, _make_filename(overview.study, ".html")))
    return response


@require_GET
def download_runs_csv(request: HttpRequest, study_id: int) -> HttpResponse:
    study = get_object_or_404(Study, pk=study_id)
    table = build_runs_table(Overview(study).scored_runs, [key for key, _ in study.axes], ScoredRun.get_axis_value)
    return build_csv_response(_make_filename(study, "-runs.csv"), *table)


@require_GET
def download_settings_csv(request: HttpRequest, study_id: int) -> HttpResponse:
    study = get_object_or_404(Study, pk=study_id)
    return build_csv_response(_make_filename(study, "-means.csv"), *Overview(study).build_settings_table())


def _make_filename(study: Study, suffix: str) -> str:
    return (slugify(study.name)[:60] or "study") + suffix


@require_POST
def apply_action(request: HttpRequest, study_id: int, action: Callable[[User, Study], None]) -> HttpResponse:
    action(get_request_user(request), get_object_or_404(Study, pk=study_id))
    return redirect("studies:detail", study_id)


@require_POST
def delete_study(request: HttpRequest, study_id: int) -> HttpResponse:
    study = get_object_or_404(Study, pk=study_id)
    services.delete(get_request_user(request), study)
    messages.success(request, f"Deleted {study.name} and its runs.")
    return redirect("studies:list")


@require_POST
def launch_control_study(request: HttpRequest, run_id: int) -> HttpResponse:
    study = services.launch_control_study(get_request_user(request), get_object_or_404(Run, pk=run_id))
    return redirect("studies:detail", study.pk)


@require_POST
def make_fast(request: HttpRequest, run_id: int) -> HttpResponse:
    return redirect(teaching.make_fast(get_request_user(request), get_object_or_404(Run, pk=run_id)))


@require_http_methods(["GET", "POST"])
def compare_with_teacher(request: HttpRequest, run_id: int) -> HttpResponse:
    """Render the teacher panel of a run's page. A POST first measures the latency of both models."""
    run = get_object_or_404(Run, pk=run_id)
    if not run.teacher_run:
        return HttpResponse()
    problem = ""
    if request.method == "POST":
        try:
            teaching.measure_latencies(run)
        except DetectorError as error:
            problem = str(error)
    return render(
        request, "studies/teacher.html", {"run": run, "pair": teaching.compare_with_teacher(run), "problem": problem}
    )


def _format_setting(run: Run, key: str) -> str:
    if run.is_predictions:
        return "—"
    return "none" if is_unset(run, key) else format_value(run.resolved_recipe.get(key))


def _parse_version(request: HttpRequest, runs: list[Run]) -> int | None:
    """Return the version of the runs' shared dataset on which the request asks for their AP, if any."""
    text = request.GET.get("version")
    return parse_id(text) if text and comparison.get_shared_dataset(runs) else None


@require_GET
def compare_runs(request: HttpRequest) -> HttpResponse:
    runs, missing_ids = comparison.find_runs(request.GET.getlist("runs"))
    run_ids = [str(run.pk) for run in runs]
    version = _parse_version(request, runs)
    sort = request.GET.get("sort", "")
    scored_runs = score_runs(runs, version)
    datasets_differ = comparison.has_different_datasets(runs)
    labels_differ = comparison.has_different_val_labels(runs)
    # Only AP is marked: the run with the best Max IoU or loss is often not the better detector.
    comparable_metrics = EVALUATION_METRICS if version or not (datasets_differ or labels_differ) else ()
    differences = {"dataset": list(map(comparison.describe_dataset, runs))} if datasets_differ else {}
    for key in comparison.list_differing_settings(runs):
        differences[key] = [_format_setting(run, key) for run in runs]
    x_axis = request.GET["x"] if request.GET.get("x") in X_AXES else "step"
    evaluations = [scored.evaluation for scored in scored_runs if scored.evaluation and scored.evaluation.pk]
    context = {
        "scored_runs": scored_runs,
        "missing": missing_ids,
        "ids": ",".join(run_ids),
        "rows": comparison.build_table_rows(scored_runs, sort, comparable_metrics),
        "sort": sort,
        "version": version,
        "labels_differ": labels_differ,
        "datasets_differ": datasets_differ,
        "scoring": any(evaluation.is_active for evaluation in evaluations),
        "failure": next((evaluation.error for evaluation in evaluations if evaluation.error), ""),
        "others": Run.objects.exclude(pk__in=run_ids).order_by("-pk").values("pk", "name")[:MAX_RUN_CHOICES],
        "metrics": METRICS,
        "differences": differences,
        "active": any(job.is_active for job in (*runs, *evaluations)),
        "sections": build_comparison_sections(scored_runs, x_axis),
        "x_axis": x_axis,
        "x_axes": list(X_AXES),
        "trained_count": sum(not run.is_predictions for run in runs),
        "verdict": {} if "known" in request.GET else build_verdict_context(request, runs),
    }
    return _render_page_or_update(request, "studies/compare.html", context, ["compared"])


@require_POST
def evaluate_on_current_labels(request: HttpRequest) -> HttpResponse:
    runs, _ = comparison.find_runs(request.POST.getlist("runs"))
    version = comparison.evaluate_on_current_labels(get_request_user(request), runs)
    query = {"runs": ",".join(str(run.pk) for run in runs), "version": version}
    return redirect(reverse("studies:compare", query=query))


@require_GET
def download_comparison_csv(request: HttpRequest) -> HttpResponse:
    runs, _ = comparison.find_runs(request.GET.getlist("runs"))
    scored_runs = score_runs(runs, _parse_version(request, runs))
    table = build_runs_table(scored_runs, comparison.list_differing_settings(runs), ScoredRun.get_resolved_value)
    return build_csv_response("comparison.csv", *table)
