from django.urls import include, path
from django.views.generic import RedirectView

from webapp.api import api

APPS = (
    "accounts",
    "jobs",
    "datasets",
    "runs",
    "detection",
    "releases",
    "exports",
    "evaluations",
    "studies",
    "labelling",
    "imports",
    "notifications",
    "manual",
)

urlpatterns = [
    path("api/", api.urls),
    *(path("", include(f"webapp.{app}.urls")) for app in APPS),
    path("", RedirectView.as_view(pattern_name="runs:list")),
]
