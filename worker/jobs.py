"""Runs one attempt at a job, and records how it ended."""

import logging
import shutil
from typing import Any

from django.conf import settings
from django.db import InterfaceError, OperationalError, connection

from detector.errors import DetectorError
from webapp.core import disk
from webapp.core.errors import describe_error
from webapp.jobs.attempts import Attempt, Interrupted
from worker.registry import JOB_TASKS

log = logging.getLogger(__name__)


class Crashed(Exception):
    """The task failed for a reason other than its input, so a retry may succeed."""


def run_attempt(attempt: Attempt[Any]) -> None:
    job = attempt.job
    try:
        JOB_TASKS[type(job)](attempt)
    except Interrupted:
        attempt.requeue()
    except Exception as error:
        _record_failure(attempt, error)
    else:
        attempt.finish()
    # Deleting the row deleted its directory, but the task may have written to it since.
    if not job.get_queryset().exists():
        shutil.rmtree(job.directory, ignore_errors=True)


def _record_failure(attempt: Attempt[Any], error: Exception) -> None:
    name = f"{attempt.job._meta.verbose_name} {attempt.job.pk}"
    if disk.release_reserve_if_full():
        attempt.fail(f"{settings.HOME}: the disk is full. What was saved is kept; free some space and try again.")
    elif isinstance(error, Crashed):
        log.warning("%s: %s", name, error)
        attempt.record_crash(str(error))
    elif isinstance(error, OperationalError | InterfaceError):
        log.warning("%s: %s", name, error)
        connection.close()
        attempt.record_crash("Its worker lost the database.")
    else:
        if not isinstance(error, DetectorError | OSError):
            log.error("%s failed", name, exc_info=error)
        attempt.fail(describe_error(error))
