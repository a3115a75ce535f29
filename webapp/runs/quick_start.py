"""The button that starts a first run on the synthetic dataset."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from webapp.core.access import get_request_user
from webapp.datasets.services import add_synthetic
from webapp.runs.services import launch

# The budget is in epochs because the first download of the backbone could use up a budget in minutes.
RECIPE_OVERRIDES = {"epochs": 25}


@require_POST
def start_synthetic_run(request: HttpRequest) -> HttpResponse:
    """Queue a run on the synthetic dataset. The run waits until the dataset has been generated."""
    user = get_request_user(request)
    return redirect("runs:detail", launch(user, add_synthetic(user), "default", RECIPE_OVERRIDES).pk)
