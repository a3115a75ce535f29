"""The list of runs, and the actions that a page can take on one."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

from django.contrib import messages
from django.contrib.auth.models import User
from django.core.paginator import Paginator
from django.db.models import F, QuerySet
from django.db.models.functions import Lower
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST

from detector.recipe import RecipeError
from webapp.core.access import get_request_user, require_modify_permission
from webapp.core.errors import Conflict
from webapp.jobs.models import Status
from webapp.runs import services
from webapp.runs.badges import list_badges_by_run
from webapp.runs.forms import USABLE_DATASETS, NameForm
from webapp.runs.models import Run

PAGE_SIZE = 25
MAX_SELECTED_RUNS = 1000
MAX_QUERY_LENGTH = 200
FILTER_KEYS = ("q", "tag", "status")


class SortColumn(NamedTuple):
    expression: Any
    descends_first: bool  # whether the first click on its header sorts in descending order


SORT_COLUMNS = {
    "name": SortColumn(Lower("name"), False),
    "status": SortColumn(F("status"), False),
    "ap50": SortColumn(F("ap50"), True),
    "step": SortColumn(F("step"), True),
    "created": SortColumn(F("created_at"), True),
}


def list_runs(request: HttpRequest) -> HttpResponse:
    query = {
        key: request.GET.get(key, "").replace("\0", "").strip()[:MAX_QUERY_LENGTH] for key in (*FILTER_KEYS, "sort")
    }
    sort = query["sort"] if query["sort"].removeprefix("-") in SORT_COLUMNS else "-created"
    expression = SORT_COLUMNS[sort.removeprefix("-")].expression
    order = expression.desc(nulls_last=True) if sort.startswith("-") else expression.asc(nulls_last=True)
    runs = _search_runs(query["q"], query["tag"], query["status"]).defer("summary").order_by(order, "-pk")
    page = Paginator(runs, PAGE_SIZE).get_page(request.GET.get("page"))
    badges = list_badges_by_run(page)
    queue_positions = Run.get_queue_positions()
    queued_run = next((run for run in page if run.status == Status.QUEUED), None)
    is_filtered = any(query[key] for key in FILTER_KEYS)
    context = {
        "page": page,
        "rows": [(run, queue_positions.get(run.pk), badges.get(run.pk, [])) for run in page],
        "active": any(run.is_active for run in page),
        "resumable": any(run.can_resume for run in page),
        "queued": queued_run,
        "waiting_reason": queued_run and queued_run.waiting_reason(),
        "query": query,
        "filtered": is_filtered,
        "statuses": Status.values,
        "columns": {key: _describe_column(key, sort) for key in SORT_COLUMNS},
        "has_datasets": bool(page or is_filtered) or USABLE_DATASETS.exists(),
    }
    return render(request, "runs/list.html", context)


def _search_runs(text: str, tag: str, status: str) -> QuerySet[Run]:
    """Filter in Python, because SQLite folds the case of ASCII letters only, and cannot search a JSON list."""
    runs = Run.objects.filter(status=status) if status else Run.objects.all()
    if not (text or tag):
        return runs
    words = _fold_case(text).split()
    folded_tag = _fold_case(tag)
    matching_ids = []
    for run_id, tags, *names in runs.values_list("pk", "tags", "name", "dataset_name", "recipe_name"):
        searchable_text = _fold_case(" ".join([*names, *tags]))
        if all(word in searchable_text for word in words) and (not tag or folded_tag in map(_fold_case, tags)):
            matching_ids.append(run_id)
    return runs.filter(pk__in=matching_ids)


def _fold_case(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _describe_column(key: str, sort: str) -> dict[str, str]:
    """Return the column's current `order`, and the `next` sort parameter, which a click on its header requests."""
    order = {key: "ascending", f"-{key}": "descending"}.get(sort, "")
    descends_next = order == "ascending" if order else SORT_COLUMNS[key].descends_first
    return {"order": order, "next": f"-{key}" if descends_next else key}


def filter_existing_runs(request: HttpRequest) -> JsonResponse:
    """Return those ids in the `runs` parameter that have not been deleted."""
    run_ids = re.findall(r"[0-9]{1,18}", request.GET.get("runs", ""))[:MAX_SELECTED_RUNS]
    return JsonResponse({"runs": list(Run.objects.filter(pk__in=run_ids).values_list("pk", flat=True))})


def poll_header(request: HttpRequest, run_id: int) -> HttpResponse:
    """Return a run's page header if its status differs from the `status` parameter, and otherwise 204."""
    run = get_object_or_404(Run, pk=run_id)
    if run.shown_status == request.GET.get("status"):
        return HttpResponse(status=204)
    if "reload" in request.GET:
        return HttpResponse(headers={"HX-Refresh": "true"})
    return render(request, "runs/run_base.html#head", {"run": run})


@require_POST
def apply_action(request: HttpRequest, run_id: int, action: Callable[[User, Run], None]) -> HttpResponse:
    run = get_object_or_404(Run, pk=run_id)
    try:
        action(get_request_user(request), run)
    except Conflict as error:
        messages.error(request, str(error))
    if run.pk is None:
        messages.success(request, f"Deleted {run.name} and its files.")
    return _redirect_back(request, reverse("runs:detail", args=[run_id]) if run.pk else reverse("runs:list"))


def edit_run(request: HttpRequest, run_id: int) -> HttpResponse:
    run = get_object_or_404(Run, pk=run_id)
    require_modify_permission(get_request_user(request), run)
    form = NameForm(request.POST or None, initial={"name": run.name, "tags": ", ".join(run.tags)})
    if form.is_valid():
        try:
            services.edit(get_request_user(request), run, form.cleaned_data["name"], form.cleaned_data["tags"])
            return _redirect_back(request, reverse("runs:detail", args=[run_id]))
        except RecipeError as error:
            form.add_problems(error)
    return render(request, "runs/edit.html", {"run": run, "form": form}, status=422 if form.errors else 200)


def _redirect_back(request: HttpRequest, default_url: str) -> HttpResponse:
    """Redirect to the `next` parameter, which keeps the list's filters, if that is a local path."""
    next_url = request.GET.get("next", "")
    is_local = next_url.startswith("/") and url_has_allowed_host_and_scheme(next_url, None)
    return redirect(next_url if is_local else default_url)
