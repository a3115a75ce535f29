from typing import get_args

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods

from detector.errors import DetectorError, InputError
from detector.evaluation.results import ImageIdKind
from webapp.core.access import get_request_user
from webapp.core.errors import Conflict
from webapp.datasets.models import Dataset
from webapp.evaluations import predictions
from webapp.imports import services


def import_run(request: HttpRequest) -> HttpResponse:
    """Show the two import forms. A POST has either a server `path` or uploaded `files`."""
    path = request.POST.get("path")
    errors = {}
    if request.method == "POST":
        try:
            if path is None:
                return redirect(services.import_upload(get_request_user(request), request.FILES.getlist("files")))
            return redirect(services.import_path(get_request_user(request), path))
        except (InputError, Conflict) as error:
            errors["files" if path is None else "path"] = str(error)
    return render(request, "imports/run.html", {"path": path or "", "errors": errors}, status=422 if errors else 200)


@require_http_methods(["GET", "HEAD", "POST"])
def add_predictions(request: HttpRequest, dataset_id: int) -> HttpResponse:
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    name = request.POST.get("name", "")
    id_kind = next((kind for kind in get_args(ImageIdKind) if kind == request.POST.get("image_ids")), None)
    context = {"dataset": dataset, "name": name, "image_ids": id_kind}
    if request.method != "POST":
        return render(request, "imports/predictions.html", context)
    try:
        run = predictions.add_predictions(
            get_request_user(request), dataset, request.FILES.getlist("file"), name, id_kind
        )
    except DetectorError as error:
        return render(request, "imports/predictions.html", context | {"error": str(error)}, status=422)
    return redirect("evaluations:evaluation", run.pk)
