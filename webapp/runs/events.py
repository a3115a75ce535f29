"""Copies a run's events into the database."""

from collections.abc import Sequence
from typing import Any

from django.db import transaction
from django.template.defaultfilters import filesizeformat
from django.utils.text import capfirst

from detector.events import (
    EndEvent,
    Event,
    PhaseCode,
    PhaseEvent,
    ResumeEvent,
    StepEvent,
    ValidationEvent,
    event_to_dict,
)
from webapp.runs import models
from webapp.runs.curves import update_snapshot
from webapp.runs.models import Run


def store_events(run: Run, events: Sequence[Event]) -> None:
    """Store the events after `run.last_seq`, and update the run's fields and curve snapshot from them."""
    events = [event for event in events if event.seq > run.last_seq]
    if not events:
        return
    fields: dict[str, Any] = {"last_seq": events[-1].seq}
    for event in events:
        fields |= _get_run_fields(event)
        # Only attempts without progress count towards the limit: a week's run may outlive many workers.
        if isinstance(event, ResumeEvent) and event.step > run.resumed_step:
            fields |= {"attempts": 1, "resumed_step": event.step}
    with transaction.atomic():
        models.Event.objects.bulk_create(
            models.Event(
                run=run, seq=event.seq, step=event.step, time=event.time, kind=event.kind, data=event_to_dict(event)
            )
            for event in events
        )
        run.update_fields(**fields)
        update_snapshot(run, events)


def get_summary_fields(summary: dict[str, Any]) -> dict[str, Any]:
    """Return the `Run` fields that the content of summary.json sets."""
    return {"summary": summary, "ap50": summary.get("ap50"), "step": summary["steps"], "seconds_left": None}


def _get_run_fields(event: Event) -> dict[str, Any]:
    match event:
        case PhaseEvent():
            return {"message": _describe_phase(event)}
        case StepEvent():
            return {"step": event.step, "message": "", "progress": event.progress, "seconds_left": event.seconds_left}
        case ValidationEvent():
            return {"ap50": event.ap50, "ap50_sampled": bool(event.sample)}
        case ResumeEvent():
            return {"step": event.step}
        case EndEvent():
            return get_summary_fields(event.summary)
    return {}


def _describe_phase(event: PhaseEvent) -> str:
    format_count = filesizeformat if event.code == PhaseCode.DOWNLOAD_BACKBONE else "{:,}".format
    counts = f" ({format_count(event.done)} of {format_count(event.total)})" if event.done and event.total else ""
    return f"{capfirst(event.name)}{counts}"
