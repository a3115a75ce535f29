"""A worker's lease on a job. A claim issues a token and every write filters on it, so a job has at most one writer."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import F, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from detector.progress import Throttle
from webapp.jobs.models import Job, Status, Worker, build_lease_filter, list_job_models, new_key

PROGRESS_INTERVAL_SECONDS = 0.25
RELEASED_FIELDS = {"token": "", "renewed_at": None, "stop_requested": False}


class Interrupted(BaseException):
    """The job was stopped, deleted or reassigned, or this worker is shutting down.

    Like KeyboardInterrupt, it is not caught by `except Exception`.
    """


class Attempt[J: Job]:
    def __init__(self, job: J) -> None:
        self.job = job
        self.stopping = False  # The task should stop.
        self.lost = False  # The task may no longer write.
        self._last_renewal_time = time.monotonic()
        self._progress_throttle = Throttle(PROGRESS_INTERVAL_SECONDS)

    def report_progress(self, fraction: float | None, message: str = "") -> None:
        """Report progress in [0, 1], or None if unknown. Call this often: it raises `Interrupted` to stop the task."""
        if self.stopping:
            raise Interrupted
        if self._progress_throttle.should_report():
            self.save(progress=fraction, message=message or self.job.message)

    def save(self, **fields: Any) -> None:
        if not self._filter_by_token().update(renewed_at=Now(), **fields):
            self.lost = self.stopping = True
            raise Interrupted
        for name, value in fields.items():
            setattr(self.job, name, value)

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Open a transaction if the token is still valid. It locks the row, so the job cannot be reassigned."""
        with transaction.atomic():
            self.save()
            yield

    def renew_lease(self) -> None:
        """Read the stop flag, and renew the lease if it is due. Another thread calls this while the task runs."""
        stop_requested = self._filter_by_token().values_list("stop_requested", flat=True).first()
        self.lost |= stop_requested is None
        self.stopping |= self.lost or bool(stop_requested)
        now = time.monotonic()
        if now - self._last_renewal_time > settings.LEASE_SECONDS / 8 and self._filter_by_token().update(
            renewed_at=Now()
        ):
            self._last_renewal_time = now

    def stop_if_lease_expired(self) -> None:
        """Stop the task if the lease has expired while the database is unreachable: another worker may own the job."""
        if time.monotonic() - self._last_renewal_time > settings.LEASE_SECONDS:
            self.lost = self.stopping = True

    def finish(self) -> None:
        _set_final_status(self._filter_by_token(), Status.FINISHED, progress=1)

    def fail(self, error: str) -> None:
        _set_final_status(
            self._filter_by_token(), Status.FAILED, error=error.replace("\0", "").encode(errors="replace").decode()
        )

    def requeue(self) -> None:
        """Requeue the job after a graceful interruption, which does not count as an attempt."""
        _requeue(self._filter_by_token(), "Continues when a worker is free.", attempts=F("attempts") - 1)

    def record_crash(self, cause: str) -> None:
        _retry(self._filter_by_token(), cause)

    def _filter_by_token(self) -> QuerySet[J]:
        return self.job.get_queryset().filter(token=self.job.token, status=Status.RUNNING)


def find_next_job(worker: Worker) -> Job | None:
    oldest_jobs = (model.filter_claimable(worker).first() for model in list_job_models() if model.queue == worker.queue)
    return min(filter(None, oldest_jobs), key=lambda job: job.queued_at, default=None)


def claim[J: Job](job: J, worker: Worker) -> Attempt[J] | None:
    """Start an attempt. Return None if another worker claimed the job first, or it is no longer queued."""
    token = new_key()
    job.get_queryset().filter(status=Status.QUEUED).update(
        status=Status.RUNNING,
        token=token,
        worker=worker.name,
        attempts=F("attempts") + 1,
        renewed_at=Now(),
        started_at=job.started_at or timezone.now(),
        message="",
    )
    claimed = job.get_queryset().filter(token=token).first()
    return Attempt(claimed) if claimed else None


def requeue_expired_jobs() -> None:
    """Requeue the running jobs whose lease has expired, or fail them after `MAX_ATTEMPTS`."""
    for model in list_job_models():
        # A running job without a token is an imported run, which trains outside the app.
        leased_jobs = model._default_manager.filter(status=Status.RUNNING).exclude(token="")
        expired_jobs = leased_jobs.exclude(build_lease_filter("renewed_at"))
        if expired_jobs.exists():
            _retry(expired_jobs, "Its worker stopped responding.")


def _retry(rows: QuerySet[Any], cause: str) -> None:
    with transaction.atomic():
        exhausted_rows = rows.filter(attempts__gte=settings.MAX_ATTEMPTS, stop_requested=False)
        _set_final_status(
            exhausted_rows, Status.FAILED, error=f"{cause} Gave up after {settings.MAX_ATTEMPTS} attempts."
        )
        _requeue(rows, f"{cause} Trying again.")


def _requeue(rows: QuerySet[Any], message: str, **fields: Any) -> None:
    # `queued_at` is unchanged, so the job stays at the front of the queue.
    rows.filter(stop_requested=False).update(status=Status.QUEUED, message=message, **RELEASED_FIELDS, **fields)
    _set_final_status(rows.filter(stop_requested=True), Status.STOPPED)


def _set_final_status(rows: QuerySet[Any], status: Status, **fields: Any) -> None:
    rows.update(status=status, message="", ended_at=timezone.now(), **RELEASED_FIELDS, **fields)
