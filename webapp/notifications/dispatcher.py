"""Finds the runs that have ended or stalled, and notifies their owners. It only reads runs, so it never delays one."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from typing import NoReturn

from django.conf import settings
from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone

from webapp.jobs.models import ACTIVE_STATUSES, Status
from webapp.notifications.content import Notification, describe_run
from webapp.notifications.models import Delivery, Target, Trigger
from webapp.runs.models import Run

log = logging.getLogger(__name__)

POLL_SECONDS = 3
SENDER_THREAD_COUNT = 4
# A run that ended while no interactive worker was running is still reported within this time.
MAX_AGE = timedelta(days=1)
NOTIFY_TYPES = {Trigger.FINISHED: "success", Trigger.STALLED: "warning"}


class Dispatcher:
    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(SENDER_THREAD_COUNT, "notification")
        # By run id: its (queued_at, last_seq), and the time.monotonic() value at which that was first seen.
        self._last_changes: dict[int, tuple[object, float]] = {}

    def run_forever(self) -> NoReturn:
        while True:
            try:
                self.dispatch_notifications()
            except Exception as error:
                log.warning("Notifications cannot be dispatched: %s", type(error).__name__)
                connection.close()
            time.sleep(POLL_SECONDS)

    def dispatch_notifications(self) -> list[Future[None]]:
        """Claim each new notification, and start sending it on another thread."""
        targets = list(Target.objects.filter(owner__is_active=True).select_related("owner"))
        if not targets:
            return []
        runs = Run.objects.filter(owner__in={target.owner_id for target in targets}, imported=False)
        ended_runs = runs.filter(status__in=(Status.FINISHED, Status.FAILED), ended_at__gt=timezone.now() - MAX_AGE)
        claims = set(Delivery.objects.filter(run__in=ended_runs).values_list("target", "run", "occurrence"))
        futures = []
        for run in [*ended_runs.defer("summary", "recipe"), *self._iter_stalled_runs(runs)]:
            occurrence = f"ended {run.ended_at.isoformat()}" if run.ended_at else f"stalled {run.last_seq}"
            for target in targets:
                if target.owner_id != run.owner_id or (target.pk, run.pk, occurrence) in claims:
                    continue
                if run.ended_at and run.ended_at < target.created_at:
                    continue
                notification = describe_run(run)
                _, is_new = Delivery.objects.get_or_create(target=target, run=run, occurrence=occurrence)
                if is_new and notification.trigger in target.triggers:
                    futures.append(self._executor.submit(_send_notification, target, run, notification))
        return futures

    def _iter_stalled_runs(self, runs: QuerySet[Run]) -> Iterator[Run]:
        """Yield each run without a new event for STALL_SECONDS, unless it only waits for its turn in the queue."""
        now = time.monotonic()
        previous_changes = self._last_changes
        self._last_changes = {}
        for run in runs.filter(status__in=ACTIVE_STATUSES):
            if run.status == Status.QUEUED and not run.waiting_reason():
                continue
            state = run.queued_at, run.last_seq
            previous_state, change_time = previous_changes.get(run.pk, (None, now))
            if state != previous_state:
                change_time = now
            self._last_changes[run.pk] = state, change_time
            if now - change_time >= settings.STALL_SECONDS:
                yield run


def _send_notification(target: Target, run: Run, notification: Notification) -> None:
    link = f"\n{settings.PUBLIC_URL.geturl()}{run.get_absolute_url()}" if settings.PUBLIC_URL else ""
    notify_type = NOTIFY_TYPES.get(notification.trigger, "failure")
    try:
        if error := target.send_message(notification.title, notification.body + link, notify_type):
            log.warning("Notification target %d was not notified about run %d: %s", target.pk, run.pk, error)
    finally:
        connection.close()
