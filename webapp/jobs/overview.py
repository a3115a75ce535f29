"""The state of the workers and queues, for the page, the API and `immlab doctor`."""

from datetime import datetime
from typing import Any

from django.db.models import BooleanField, ExpressionWrapper
from ninja import Schema

from webapp.jobs.models import Job, Queue, Status, Worker, build_lease_filter, list_job_models


class JobOut(Schema):
    kind: str
    id: int
    name: str
    url: str | None
    progress: float | None
    message: str


class WorkerOut(Schema):
    name: str
    queue: str
    host: str
    pid: int
    device: str
    alive: bool
    seen_at: datetime
    usage: dict[str, Any]
    jobs: list[JobOut]


class QueueOut(Schema):
    name: str
    workers: int
    waiting: int


class Overview(Schema):
    workers: list[WorkerOut]
    queues: list[QueueOut]


def build_overview() -> Overview:
    running_jobs = [job for model in list_job_models() for job in model._default_manager.filter(status=Status.RUNNING)]
    is_alive = ExpressionWrapper(build_lease_filter("seen_at"), BooleanField())
    worker_rows = Worker.objects.exclude(Worker.build_expired_filter()).annotate(is_alive=is_alive)
    workers = [
        WorkerOut(
            **{
                field: getattr(worker, field)
                for field in ("name", "queue", "host", "pid", "device", "seen_at", "usage")
            },
            alive=worker.is_alive,
            jobs=[_describe_job(job) for job in running_jobs if job.worker == worker.name],
        )
        for worker in worker_rows.order_by("-is_alive", "-queue", "host", "pk")
    ]
    queues = [
        QueueOut(
            name=queue,
            workers=sum(worker.alive and worker.queue == queue for worker in workers),
            waiting=sum(model.filter_queued().count() for model in list_job_models() if model.queue == queue),
        )
        for queue in Queue.values
    ]
    return Overview(workers=workers, queues=queues)


def _describe_job(job: Job) -> JobOut:
    kind = str(job._meta.verbose_name)
    return JobOut(
        kind=kind,
        id=job.pk,
        name=getattr(job, "name", "") or f"{kind} {job.pk}",
        url=job.get_absolute_url() if hasattr(job, "get_absolute_url") else None,
        progress=job.progress,
        message=job.message,
    )
