"""The "What next" cards on a finished run's page."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from detector.errors import InputError
from detector.evaluation.recommendations import Recommendation, TrainingHistory, recommend_next_steps
from detector.events import StepEvent, ValidationEvent
from detector.resolved_recipe import read_resolved_recipe
from webapp.jobs.models import Status
from webapp.runs.curves import read_events
from webapp.runs.models import Run


def show_recommendations(request: HttpRequest, run_id: int) -> HttpResponse:
    """Render the cards. While the run is active, the response is a placeholder that polls this view."""
    run = get_object_or_404(Run, pk=run_id)
    cards = [
        (recommendation, reverse("runs:launch", query={"clone": run.pk, **recommendation.values}))
        for recommendation in list_recommendations(run)
    ]
    return render(request, "evaluations/recommendations.html", {"run": run, "cards": cards})


def list_recommendations(run: Run) -> list[Recommendation]:
    """Return no recommendations unless `run` has finished, and its settings and dataset version are readable."""
    if run.status != Status.FINISHED or run.imported or run.is_predictions or not run.dataset:
        return []
    recipe = read_resolved_recipe(run.directory)
    if not recipe:
        return []
    last_step_seqs = run.events.filter(kind="step").order_by("-seq").values_list("seq", flat=True)
    step_rows = run.events.filter(seq__in=list(last_step_seqs[: TrainingHistory.LAST_STEP_COUNT]))
    validation_rows = run.events.filter(kind="validation")
    history = TrainingHistory(
        validations=[event for event in read_events(validation_rows) if isinstance(event, ValidationEvent)],
        last_steps=[event for event in read_events(step_rows) if isinstance(event, StepEvent)],
    )
    try:
        return recommend_next_steps(recipe, run.dataset.load(run.dataset_version), history)
    except InputError:
        return []
