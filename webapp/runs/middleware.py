from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.deprecation import MiddlewareMixin

from webapp.runs.models import Run
from webapp.runs.templatetags.ui import PREDICTIONS_LINKS, RUN_LINKS

PAGES_THAT_NEED_WEIGHTS = {*RUN_LINKS.values(), "evaluations:predictor"} - set(PREDICTIONS_LINKS.values())


class PredictionsRedirectMiddleware(MiddlewareMixin):
    """Opens Evaluate in place of any page of a run of predictions that shows a training run or needs its weights."""

    def process_view(self, request: HttpRequest, view: Any, args: Any, kwargs: dict[str, Any]) -> HttpResponse | None:
        if not request.resolver_match or request.resolver_match.view_name not in PAGES_THAT_NEED_WEIGHTS:
            return None
        run_id = str(kwargs["run_id"])  # on the Detect page it can be a built-in model's name
        if run_id.isdecimal() and len(run_id) < 19 and Run.objects.filter(pk=run_id, predictions__isnull=False):
            return redirect(reverse("evaluations:evaluation", args=[int(run_id)]))
        return None
