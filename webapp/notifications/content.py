"""The text of a notification, for targets and browsers alike."""

from typing import NamedTuple

from django.conf import settings

from webapp.jobs.models import Status
from webapp.notifications.models import Trigger
from webapp.runs.curves import load_curves
from webapp.runs.models import Run
from webapp.runs.notices import has_diverged

MAX_ERROR_LENGTH = 500


class Notification(NamedTuple):
    trigger: Trigger
    title: str
    body: str


def describe_run(run: Run) -> Notification:
    """Describe a `run` that has finished or failed, or an active one that has stalled."""
    trigger, body = _classify_run(run)
    return Notification(trigger, f"Run {trigger}: {run.name}", body)


def _classify_run(run: Run) -> tuple[Trigger, str]:
    if run.is_active:
        text = f"It has made no progress for {settings.STALL_SECONDS / 60:g} min, at step {run.step:,}."
        return Trigger.STALLED, f"{text} {run.waiting_reason()}".strip()
    error = run.error[:MAX_ERROR_LENGTH]
    if has_diverged(run, load_curves(run)):
        return Trigger.DIVERGED, error or "Its loss diverged. Clone it with a lower learning_rate."
    if run.status == Status.FAILED:
        return Trigger.FAILED, error or f"It failed at step {run.step:,}."
    sample_note = " on a sample of the validation images" if run.ap50_sampled else ""
    score = "" if run.ap50 is None else f" AP50 is {run.ap50:.3f}{sample_note}."
    return Trigger.FINISHED, f"It trained for {run.step:,} steps.{score}"
