"""Jobs and workers. The database is the only owner of their state; a broker message just wakes a worker."""

import secrets
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

from django.apps import apps
from django.conf import settings
from django.db import models, transaction
from django.db.models import Q
from django.db.models.functions import Now
from django.db.models.signals import class_prepared, post_delete
from django.dispatch import receiver
from django.utils import timezone

from webapp.core import disk
from webapp.jobs import broker


class Status(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    STOPPED = "stopped"
    FINISHED = "finished"
    FAILED = "failed"


class Queue(models.TextChoices):
    TRAIN = "train"
    INTERACTIVE = "interactive"


ACTIVE_STATUSES = (Status.QUEUED, Status.RUNNING)


def new_key() -> str:
    return secrets.token_hex(8)


def build_lease_filter(field: str) -> Q:
    """Match rows whose `field` is at most one lease old by the database's clock, as machine clocks may differ."""
    return Q(**{f"{field}__gte": Now() - timedelta(seconds=settings.LEASE_SECONDS)})


class Worker(models.Model):
    name = models.CharField(max_length=300, unique=True)
    queue = models.CharField(max_length=16, choices=Queue)
    host = models.CharField(max_length=255)
    pid = models.IntegerField()
    device = models.CharField(max_length=300)
    gpus = models.IntegerField(default=0)
    address = models.CharField(max_length=300, blank=True)  # the RPC socket's path, if Redis is not used
    usage = models.JSONField(default=dict)
    seen_at = models.DateTimeField(db_default=Now())

    @classmethod
    def filter_alive(cls, queue: str) -> models.QuerySet[Self]:
        return cls.objects.filter(build_lease_filter("seen_at"), queue=queue)

    @classmethod
    def build_expired_filter(cls) -> Q:
        """Match workers that have been dead for over an hour, which are no longer listed."""
        return Q(seen_at__lt=Now() - timedelta(hours=1))


class Job(models.Model):
    """A row that a worker processes. `webapp.jobs.attempts` implements the worker's side."""

    queue: ClassVar[str] = Queue.INTERACTIVE
    parent_directory_name: ClassVar[str]

    # The name of the job's directory. An id could collide with old files after the database is restored or replaced.
    key = models.CharField(max_length=16, default=new_key, editable=False)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+")
    status = models.CharField(max_length=16, choices=Status, default=Status.QUEUED, db_index=True)
    progress = models.FloatField(null=True, blank=True)
    message = models.TextField(blank=True)
    error = models.TextField(blank=True)
    stop_requested = models.BooleanField(default=False)
    attempts = models.IntegerField(default=0)
    token = models.CharField(max_length=16, blank=True)
    worker = models.CharField(max_length=300, blank=True)
    renewed_at = models.DateTimeField(null=True, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    queued_at = models.DateTimeField(default=timezone.now)
    started_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        abstract = True

    @property
    def directory(self) -> Path:
        """The directory of the job's files, which is deleted with the row."""
        return Path(settings.HOME, self.parent_directory_name, self.key)

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE_STATUSES

    @classmethod
    def filter_queued(cls) -> models.QuerySet[Self]:
        return cls._default_manager.filter(status=Status.QUEUED).order_by("queued_at", "pk")

    @classmethod
    def filter_claimable(cls, worker: Worker) -> models.QuerySet[Self]:
        """Return the queued jobs that `worker` can claim now, in queue order."""
        return cls.filter_queued()

    def get_queryset(self) -> models.QuerySet[Self]:
        return type(self)._default_manager.filter(pk=self.pk)

    def enqueue(self) -> None:
        """Queue a new or ended job. A queued or running job is unchanged."""
        if self.pk is None:
            self.save()
        else:
            reset_fields = {"attempts": 0, "error": "", "message": "", "stop_requested": False, "ended_at": None}
            self.get_queryset().exclude(status__in=ACTIVE_STATUSES).update(
                status=Status.QUEUED, queued_at=timezone.now(), **reset_fields
            )
            self.refresh_from_db()
        transaction.on_commit(partial(broker.notify_worker, self.queue))

    def stop(self) -> None:
        # In this order, a job that is claimed between the two statements is still stopped.
        self.get_queryset().filter(status=Status.QUEUED).update(
            status=Status.STOPPED, message="", ended_at=timezone.now()
        )
        self.get_queryset().filter(status=Status.RUNNING).update(stop_requested=True)
        self.refresh_from_db()

    @classmethod
    def get_queue_positions(cls) -> dict[int, int]:
        """Map each queued job's id to its position, from 1. A job that no live worker can claim delays no other."""
        queues = [cls.filter_claimable(worker) for worker in Worker.filter_alive(cls.queue)] or [cls.filter_queued()]
        claimable_ids = {pk for queue in queues for pk in queue.values_list("pk", flat=True)}
        positions = {}
        position = 1
        for pk in cls.filter_queued().values_list("pk", flat=True):
            positions[pk] = position
            position += pk in claimable_ids
        return positions

    def get_queue_position(self) -> int | None:
        return self.get_queue_positions().get(self.pk) if self.status == Status.QUEUED else None

    def waiting_reason(self) -> str:
        """Return what blocks this queued job other than the jobs ahead of it, or an empty string."""
        if self.status == Status.QUEUED and not Worker.filter_alive(self.queue).exists():
            return f"No {self.queue} worker is running. Start one with: immlab worker --queue {self.queue}"
        return ""


def list_job_models() -> list[type[Job]]:
    return [model for model in apps.get_models() if issubclass(model, Job)]


def _delete_job_files(instance: Job, **_: Any) -> None:
    transaction.on_commit(partial(disk.discard, instance.directory))


@receiver(class_prepared)
def _connect_delete_signal(sender: type[models.Model], **_: Any) -> None:
    # Connect each job model separately: a receiver for all models would make Django load every event that it deletes.
    if issubclass(sender, Job):
        post_delete.connect(_delete_job_files, sender)
