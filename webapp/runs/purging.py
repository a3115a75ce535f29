"""Deletes the events of deleted runs in batches. A million at once would lock SQLite until jobs lost their leases."""

from typing import Any

from webapp.runs.models import DeletedRun, Event, Run

BATCH_SIZE = 5000  # events
MAX_RUNS_PER_BATCH = 100


def record_deleted_run(instance: Run, **_: Any) -> None:
    DeletedRun.objects.get_or_create(run_id=instance.pk)


def purge_batch() -> None:
    """Delete up to `BATCH_SIZE` events, however many runs they belong to."""
    remaining = BATCH_SIZE
    for deleted_run in DeletedRun.objects.order_by("pk")[:MAX_RUNS_PER_BATCH]:
        events = Event.objects.filter(run_id=deleted_run.run_id)
        remaining -= Event.objects.filter(pk__in=events.values("pk")[:remaining]).delete()[0]
        if not remaining:
            return
        deleted_run.delete()


def drop_stale_events(instance: Run, created: bool, **_: Any) -> None:
    """Delete the events that a new run would inherit. A rebuilt or moved database can reuse a deleted run's id."""
    if created and DeletedRun.objects.filter(run_id=instance.pk).delete()[0]:
        instance.events.all().delete()
