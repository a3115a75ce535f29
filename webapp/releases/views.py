from collections.abc import Iterator
from contextlib import contextmanager

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db.models import Count, Max
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from detector.errors import DetectorError, InputError
from webapp.core.access import get_request_user
from webapp.releases import services
from webapp.releases.models import RegisteredModel
from webapp.runs.models import Run

ROWS_PER_PAGE = 50


@require_safe
def list_registered_models(request: HttpRequest) -> HttpResponse:
    registered_models = (
        RegisteredModel.objects.annotate(
            release_count=Count("releases"),
            newest_version=Max("releases__version"),
            published_at=Max("releases__created_at"),
        )
        .filter(release_count__gt=0)
        .select_related("owner")
        .prefetch_related("aliases__release")
        .order_by("-published_at")
    )
    page = Paginator(registered_models, ROWS_PER_PAGE).get_page(request.GET.get("page"))
    return render(request, "releases/list.html", {"page": page})


@require_safe
def show_registered_model(request: HttpRequest, name: str) -> HttpResponse:
    registered_model = get_object_or_404(RegisteredModel, name=name)
    releases = services.list_releases().filter(registered_model=registered_model)
    context = {
        "registered_model": registered_model,
        "page": Paginator(releases, ROWS_PER_PAGE).get_page(request.GET.get("page")),
        "versions": list(registered_model.releases.values_list("version", flat=True)),
        "aliases": registered_model.aliases.select_related("release", "previous_release", "moved_by"),
    }
    return render(request, "releases/detail.html", context)


@require_POST
def publish_release(request: HttpRequest, run_id: int) -> HttpResponse:
    run = get_object_or_404(Run, pk=run_id)
    with _report_errors(request):
        release = services.publish_release(get_request_user(request), run, request.POST.get("name", "").strip())
        messages.success(request, f"Published {release}.")
        return redirect(release.registered_model)
    return redirect("exports:use", run.pk)


@require_POST
def move_alias(request: HttpRequest, name: str) -> HttpResponse:
    with _report_errors(request):
        version = request.POST.get("version", "")
        if not version.isdecimal() or len(version) > 9:
            raise InputError("version: must be a version number")
        alias = services.move_alias(
            get_request_user(request), name, request.POST.get("alias", "").strip(), int(version)
        )
        messages.success(request, f"{alias} now points to version {version}.")
    return redirect("releases:detail", name)


@require_POST
def delete_alias(request: HttpRequest, name: str, alias: str) -> HttpResponse:
    services.delete_alias(get_request_user(request), name, alias)
    messages.success(request, f"Removed the alias {name}:{alias}.")
    return redirect("releases:detail", name)


@require_POST
def delete_release(request: HttpRequest, name: str, selector: str) -> HttpResponse:
    with _report_errors(request):
        services.delete_release(get_request_user(request), name, selector)
        messages.success(request, f"Deleted {name}:{selector}.")
    return redirect("releases:detail", name)


@contextmanager
def _report_errors(request: HttpRequest) -> Iterator[None]:
    """Suppress a user-facing error, and show its message on the next page."""
    try:
        yield
    except (DetectorError, PermissionDenied) as error:
        messages.error(request, str(error))
