"""The checks of `immlab doctor`."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

import redis
from django.conf import settings

from detector.errors import DetectorError
from webapp.core import database
from webapp.jobs import broker, machine
from webapp.jobs.models import Queue
from webapp.jobs.overview import build_overview
from webapp.jobs.rpc import get_redis_client

LOW_DISK_BYTES = 2 << 30


@dataclass(frozen=True)
class Finding:
    state: Literal["ok", "note", "fault"]
    detail: str


def run_diagnostics() -> dict[str, Finding]:
    checks = {
        "device": _check_device,
        "database": _check_database,
        "broker": _check_broker,
        "workers": _check_workers,
        "disk": _check_disk,
    }
    return {component: _run_check(check) for component, check in checks.items()}


def _run_check(check: Callable[[], Finding]) -> Finding:
    try:
        return check()
    except (DetectorError, OSError) as error:
        return Finding("fault", str(error))


def _check_device() -> Finding:
    visible = machine.list_visible_gpus()
    probe = machine.probe_gpus(visible.gpus)
    problem = probe.problem or visible.problem
    detail = f"{machine.describe_hardware(probe.usable_gpus)}, PyTorch {probe.torch_version}"
    return Finding("fault", f"{detail}. {problem}") if problem else Finding("ok", detail)


def _check_database() -> Finding:
    if database.is_current():
        return Finding("ok", database.describe_database())
    return Finding("note", f"{database.describe_database()} is new or from an older version; immlab serve sets it up")


def _check_broker() -> Finding:
    if not settings.REDIS_URL:
        broker.prepare(Queue.values)
        return Finding("ok", f"embedded, in {settings.HOME}")
    location = f"Redis at {urlsplit(settings.REDIS_URL).netloc.rpartition('@')[2]}"  # without its password
    try:
        get_redis_client().ping()
    except redis.RedisError as error:
        return Finding("fault", f"{location}: {error}")
    return Finding("ok", location)


def _check_workers() -> Finding:
    queues = build_overview().queues if database.is_current() else []
    if not any(queue.workers for queue in queues):
        return Finding("note", "none is running; immlab serve starts them")
    detail = ", ".join(f"{queue.workers} {queue.name} ({queue.waiting} jobs waiting)" for queue in queues)
    return Finding("ok" if all(queue.workers for queue in queues) else "note", detail)


def _check_disk() -> Finding:
    free_bytes = shutil.disk_usage(settings.HOME).free
    detail = f"{free_bytes / (1 << 30):.1f} GB free in {settings.HOME}"
    return (
        Finding("ok", detail) if free_bytes > LOW_DISK_BYTES else Finding("fault", f"only {detail}; delete some runs")
    )
