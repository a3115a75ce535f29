"""The Use page of a run, a built-in model or a release."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils.text import slugify
from django.views.decorators.http import require_http_methods, require_safe

from detector.errors import DetectorError
from detector.export.formats import ExportFormat, list_export_formats
from detector.model_card import read_card
from webapp.core.access import get_request_user
from webapp.datasets.models import Dataset
from webapp.detection.digests import get_model_digest
from webapp.detection.services import find_model
from webapp.exports import services
from webapp.exports.models import BASELINE_FORMAT
from webapp.exports.snippets import INSTALL_COMMANDS, build_snippets
from webapp.exports.sources import ExportSource, find_source
from webapp.jobs.models import Status
from webapp.releases.models import RegisteredModel
from webapp.runs.models import Run

MAX_LISTED_CHOICES = 200
# The title of each format, and the runtime that it is measured in.
FORMAT_TITLES = {
    BASELINE_FORMAT: ("safetensors", "immlab"),
    ExportFormat.ONNX: ("ONNX", "ONNX Runtime"),
    ExportFormat.RAW_ONNX: ("Raw ONNX", "ONNX Runtime"),
    ExportFormat.OPENVINO: ("OpenVINO", "OpenVINO"),
}


@require_safe
def show_use_page(request: HttpRequest, run_id: str) -> HttpResponse:
    run = find_model(run_id).run
    if not run:
        return render(request, "exports/standalone.html", _build_page_context(request, find_source(run_id)))
    context: dict[str, Any] = {"run": run}
    if run.model_card:
        context |= _build_page_context(request, find_source(run_id)) | _build_publish_context(request, run)
    return render(request, "exports/use.html", context)


@require_safe
def show_release_page(request: HttpRequest, name: str, selector: str) -> HttpResponse:
    context = _build_page_context(request, find_source(name=name, selector=selector))
    return render(request, "exports/standalone.html", context | {"release_name": name})


@require_http_methods(["GET", "POST"])
def handle_measurement(request: HttpRequest, **url_parameters: str) -> HttpResponse:
    """Render the table of measurements. A POST first starts one, on the dataset in the form."""
    source = find_source(**url_parameters)
    error = ""
    if request.method == "POST":
        dataset_id = request.POST.get("dataset", "")
        dataset = get_object_or_404(Dataset, pk=int(dataset_id[:18])) if dataset_id.isdecimal() else None
        try:
            services.start_measurement(get_request_user(request), source, dataset)
        except DetectorError as user_error:
            error = str(user_error)
    return render(request, "exports/measurement.html", _build_measurement_context(source) | {"error": error})


def _build_page_context(request: HttpRequest, source: ExportSource) -> dict[str, Any]:
    card = read_card(source.file)
    return _build_measurement_context(source) | {
        "card": card,
        "digest": get_model_digest(source.file),
        "snippets": build_snippets(card, source.stem, request.build_absolute_uri(f"/api/{source.route}/detect")),
        "install_commands": INSTALL_COMMANDS,
    }


def _build_measurement_context(source: ExportSource) -> dict[str, Any]:
    measurement = services.find_measurement(source)
    results = measurement.results if measurement else {}
    rows: list[dict[str, Any]] = [
        {"title": FORMAT_TITLES[name][0], "runtime": FORMAT_TITLES[name][1], "result": results.get(name)}
        for name in (BASELINE_FORMAT, *list_export_formats(read_card(source.file)))
    ]
    for row in rows:
        row["megabytes"] = row["result"] and row["result"]["byte_count"] / 1e6
    selected_dataset = measurement.dataset if measurement else source.dataset
    datasets = list(Dataset.objects.filter(status=Status.FINISHED).order_by("-pk")[:MAX_LISTED_CHOICES])
    if selected_dataset and selected_dataset not in datasets:
        datasets.append(selected_dataset)
    return {
        "source": source,
        "measurement": measurement,
        "rows": rows,
        "datasets": datasets,
        "selected_dataset": selected_dataset,
        # A run that is training replaces its checkpoint before a measurement would end.
        "starts_on_load": not measurement and not source.reference.is_training,
    }


def _build_publish_context(request: HttpRequest, run: Run) -> dict[str, Any]:
    releases = list(run.releases.select_related("registered_model")[:MAX_LISTED_CHOICES])
    own_models = RegisteredModel.objects.filter(owner=get_request_user(request)).order_by("name")
    default_name = slugify(run.dataset_name or run.name)[:64] or "model"
    return {
        "releases": releases,
        "release_names": own_models.values_list("name", flat=True)[:MAX_LISTED_CHOICES],
        "default_release_name": releases[0].registered_model.name if releases else default_name,
    }
