from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_GET

from webapp.jobs.overview import build_overview


@require_GET
def show_workers(request: HttpRequest) -> HttpResponse:
    return render(request, "jobs/workers.html", dict(build_overview()))
