import re
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Case, Count, When
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from detector.data.convert import TARGETS
from detector.data.dataset import Kind
from detector.data.files.download import CATALOGUE
from detector.data.statistics import MEASURES
from detector.errors import InputError
from webapp.core.access import can_change, get_request_user
from webapp.core.csv import build_csv_response
from webapp.datasets import figures, gallery, services, versions
from webapp.datasets.export import build_export_response
from webapp.datasets.models import Dataset, Source
from webapp.jobs.models import ACTIVE_STATUSES

COLUMNS = {"name": "Class", "objects": "Objects", "images": "Images"} | MEASURES
DATASETS_PER_PAGE = 30
IMAGES_PER_PAGE = 36
VERSIONS_PER_PAGE = 30
MAX_LISTED_RUNS = 8
CHECKED_FILE_COUNT = 2000  # the sample that a page checks for changes; a launch checks every file
PROBLEMS_PER_PAGE = 100


@require_safe
def list_datasets(request: HttpRequest) -> HttpResponse:
    return _render_list_page(request)


def _render_list_page(request: HttpRequest, **context: Any) -> HttpResponse:
    page = Paginator(Dataset.objects.order_by("-pk"), DATASETS_PER_PAGE).get_page(request.GET.get("page"))
    context |= {"page": page, "importing": any(dataset.is_active for dataset in page)}
    context |= {"catalogue": CATALOGUE} | _get_upload_limits()
    template = "datasets/list.html#rows" if "HX-Request" in request.headers else "datasets/list.html"
    return render(request, template, context)


@require_POST
def add_path(request: HttpRequest) -> HttpResponse:
    path = request.POST.get("path", "")
    try:
        return redirect(services.add_path(get_request_user(request), path))
    except InputError as error:
        return _render_list_page(request, path=path, path_error=error)


@require_POST
def add_download(request: HttpRequest) -> HttpResponse:
    return redirect(services.add_download(get_request_user(request), request.POST.get("name", "")))


def render_dataset_page(request: HttpRequest, dataset: Dataset, template: str, **context: Any) -> HttpResponse:
    """Render a page with the dataset's heading, tabs and dialogs."""
    published = CATALOGUE.get(dataset.location) if dataset.source == Source.DOWNLOAD else None
    context |= {
        "dataset": dataset,
        "published": published,
        "can_change": can_change(get_request_user(request), dataset),
    }
    active_first = dataset.runs.order_by(Case(When(status__in=ACTIVE_STATUSES, then=0), default=1), "-pk")
    context |= _get_upload_limits() | {"runs": Paginator(active_first, MAX_LISTED_RUNS).page(1)}
    if dataset.state == "ready":
        context["stale"] = dataset.describe_changed_files(sample_size=CHECKED_FILE_COUNT)
        context["update_job"] = dataset.update_jobs.last()
        context["overview"] = context.get("overview") or figures.read_overview(dataset)
    return render(request, template, context)


def _get_upload_limits() -> dict[str, int]:
    return {"upload_limit": settings.MAX_UPLOAD_BYTES, "max_file_count": settings.DATA_UPLOAD_MAX_NUMBER_FILES}


@require_safe
def show_gallery(request: HttpRequest, dataset_id: int) -> HttpResponse:
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    if "HX-Request" in request.headers and not dataset.is_active:
        return HttpResponse(headers={"HX-Refresh": "true"})
    if dataset.state != "ready":
        return render_dataset_page(request, dataset, "datasets/import.html")
    selection = gallery.parse_selection(request.GET, dataset)
    state = request.GET["state"] if request.GET.get("state") in gallery.STATES else ""
    images: Any = gallery.filter_images(dataset, dataset.key, dataset.revision, selection, state)
    page = Paginator(images, IMAGES_PER_PAGE).get_page(request.GET.get("page"))
    scenes = gallery.build_scenes(dataset, [int(image) for image in page], selection)
    context = {"page": page, "selection": selection, "data": {"classes": dataset.load().classes, "scenes": scenes}}
    return render_dataset_page(request, dataset, "datasets/gallery.html", state=state, states=gallery.STATES, **context)


@require_safe
def serve_image(request: HttpRequest, dataset_id: int, index: int) -> HttpResponse:
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    if index >= len(dataset.load_base()):
        raise Http404
    size = request.GET.get("size", "")
    side = min(max(int(size), 16), gallery.MAX_SIDE) if size.isdecimal() and len(size) < 10 else gallery.MAX_SIDE
    # A URL without the tag may refer to a different image once another home is served on the same port.
    max_age = 86400 if request.GET.get("v") == dataset.image_cache_tag else 60
    headers = {"Cache-Control": f"private, max-age={max_age}"}
    return HttpResponse(gallery.encode_image(dataset, index, side), content_type="image/jpeg", headers=headers)


def _sort_class_rows(request: HttpRequest, overview: dict[str, Any]) -> tuple[str, list[dict[str, Any]]]:
    """Return the order and the sorted rows. `?sort=` names a column, with a leading minus for descending order."""
    order = request.GET.get("sort", "")
    order = order if order.removeprefix("-") in COLUMNS else "-objects"
    column = order.removeprefix("-")
    rows = [row | {"label": label} for label, row in enumerate(overview["classes"])]
    rows_with_value = [row for row in rows if row[column] is not None]
    rows_with_value.sort(
        key=lambda row: row[column].casefold() if column == "name" else row[column], reverse=order != column
    )
    return order, rows_with_value + [row for row in rows if row[column] is None]


@require_safe
def show_statistics(request: HttpRequest, dataset_id: int) -> HttpResponse:
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    if dataset.state != "ready":
        return redirect(dataset)
    overview = figures.read_overview(dataset)
    order, rows = _sort_class_rows(request, overview)
    for row in (*rows, overview["total"]):
        row["cells"] = [(f"{row[key]:,}", "") for key in ("objects", "images")]
        row["cells"] += [
            _format_cell(row[key], row[f"{key}_std"], 2 if key == "aspect_ratio" else 1) for key in MEASURES
        ]
    headings = [
        {
            "title": title,
            "state": {key: "ascending", f"-{key}": "descending"}.get(order),
            "next": key if order == f"-{key}" or (key == "name" and order != key) else f"-{key}",
        }
        for key, title in COLUMNS.items()
    ]
    return render_dataset_page(
        request, dataset, "datasets/statistics.html", overview=overview, rows=rows, headings=headings
    )


def _format_cell(mean: float | None, deviation: float | None, decimals: int) -> tuple[str, str]:
    return ("–", "") if mean is None else (f"{mean:,.{decimals}f}", f"({deviation:,.{decimals}f})")  # noqa: RUF001


@require_safe
def download_classes_csv(request: HttpRequest, dataset_id: int) -> HttpResponse:
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    overview = figures.read_overview(dataset)
    keys = list(overview["total"])
    rows = [*_sort_class_rows(request, overview)[1], overview["total"]]
    cells = ([round(row[key], 4) if isinstance(row[key], float) else row[key] for key in keys] for row in rows)
    header = ["class", *(f"{key}_mean" if key in MEASURES else key for key in keys[1:])]
    return build_csv_response(f"{dataset.name}-classes.csv", header, cells)


@require_safe
def show_health(request: HttpRequest, dataset_id: int) -> HttpResponse:
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    if dataset.state != "ready":
        return redirect(dataset)
    overview = figures.read_overview(dataset)
    # Problems are sorted by kind, so each kind is a range of rows.
    sections = []
    start = 0
    for key, count in overview["problems"].items():
        sections.append({"key": key, "title": Kind[key.upper()].value, "rows": range(start, start + count)})
        start += count
    selected = next((section for section in sections if section["key"] == request.GET.get("kind")), None)
    page = Paginator(selected["rows"] if selected else range(start), PROBLEMS_PER_PAGE).get_page(
        request.GET.get("page")
    )
    problems = dataset.load().problems
    context = {"sections": sections, "chosen": selected, "page": page, "problems": [problems[row] for row in page]}
    return render_dataset_page(request, dataset, "datasets/health.html", overview=overview, **context)


@require_safe
def download_problems_csv(request: HttpRequest, dataset_id: int) -> HttpResponse:
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    rows = ((problem.kind.value, problem.file, problem.message) for problem in dataset.load().problems)
    return build_csv_response(f"{dataset.name}-problems.csv", ("kind", "file", "message"), rows)


@require_safe
def list_versions(request: HttpRequest, dataset_id: int) -> HttpResponse:
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    if dataset.state != "ready":
        return redirect(dataset)
    page: Any = Paginator(dataset.versions.select_related("author"), VERSIONS_PER_PAGE).get_page(
        request.GET.get("page")
    )
    run_counts = dict(dataset.runs.order_by().values_list("dataset_version").annotate(Count("pk")))
    for version in page:
        version.run_count = run_counts.get(version.number)
    newest = versions.get_latest_version(dataset)
    pending = versions.describe_pending_changes(dataset, newest)
    return render_dataset_page(request, dataset, "datasets/versions.html", page=page, newest=newest, pending=pending)


@require_POST
def create_version(request: HttpRequest, dataset_id: int) -> HttpResponse:
    versions.ensure_current_version(get_request_user(request), get_object_or_404(Dataset, pk=dataset_id))
    return redirect("datasets:versions", dataset_id)


@require_POST
def restore_version(request: HttpRequest, dataset_id: int, number: int) -> HttpResponse:
    versions.restore_version(get_request_user(request), get_object_or_404(Dataset, pk=dataset_id), number)
    return redirect("datasets:versions", dataset_id)


@require_safe
def export_dataset(request: HttpRequest, dataset_id: int) -> HttpResponseBase:
    """Download a zip as the API does, but show an error on the dataset's page instead of returning JSON."""
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    label_format = request.GET.get("to", "")
    version = request.GET.get("version", "")
    if label_format not in TARGETS or not re.fullmatch("[0-9]{0,9}", version):
        raise Http404
    include_images = request.GET.get("images") != "false"
    try:
        return build_export_response(dataset, int(version) if version else None, label_format, include_images)
    except InputError as error:
        messages.error(request, str(error))
        return redirect(dataset)


@require_POST
def reread_directory(request: HttpRequest, dataset_id: int) -> HttpResponse:
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    try:
        services.reread_directory(get_request_user(request), dataset, request.POST.get("path", ""))
    except InputError as error:
        messages.error(request, str(error))
    return redirect(dataset)


@require_http_methods(["GET", "POST"])
def handle_update_job(request: HttpRequest, dataset_id: int) -> HttpResponse:
    """Render the progress of the active update job. A POST dismisses the failed ones."""
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    if request.method == "POST":
        services.dismiss_failed_updates(get_request_user(request), dataset)
        return redirect(dataset)
    if job := dataset.update_jobs.filter(status__in=ACTIVE_STATUSES).first():
        return render(request, "datasets/import.html#progress", {"job": job, "dataset": dataset})
    return HttpResponse(headers={"HX-Refresh": "true"})


@require_POST
def retry_import(request: HttpRequest, dataset_id: int) -> HttpResponse:
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    services.retry_import(get_request_user(request), dataset)
    return redirect(dataset)


@require_POST
def rename_dataset(request: HttpRequest, dataset_id: int) -> HttpResponse:
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    services.rename_dataset(get_request_user(request), dataset, request.POST.get("name", ""))
    return redirect(dataset)


@require_POST
def delete_dataset(request: HttpRequest, dataset_id: int) -> HttpResponse:
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    services.delete_dataset(get_request_user(request), dataset)
    messages.success(request, f"{dataset.name} was deleted.")
    return redirect("datasets:list")
