from functools import partial
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import models, transaction
from django.db.models.signals import post_delete
from django.dispatch import receiver
from django.urls import reverse
from django.utils import timezone

from detector.run_directory import MODEL_FILE
from webapp.core import disk
from webapp.detection.rpc_requests import ModelReference
from webapp.jobs.models import new_key

MODEL_KEY_PREFIX = "release:"  # followed by a release's key, in a `ModelReference`


class RegisteredModel(models.Model):
    """A name under which releases are published. It is never deleted, so a version number is never reused."""

    name = models.CharField(max_length=64, unique=True)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    last_version = models.IntegerField(default=0)

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("releases:detail", args=[self.name])


class Release(models.Model):
    """An immutable copy of a run's weights and thresholds."""

    registered_model = models.ForeignKey(RegisteredModel, models.PROTECT, related_name="releases")
    version = models.IntegerField()
    key = models.CharField(max_length=16, default=new_key, editable=False)  # the name of its directory
    digest = models.CharField(max_length=64)
    run = models.ForeignKey("runs.Run", models.SET_NULL, null=True, related_name="releases")
    run_name = models.TextField()  # outlives the run
    step = models.BigIntegerField()
    min_score = models.FloatField()
    class_min_scores = models.JSONField(default=dict)
    publisher = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-pk"]
        constraints = [models.UniqueConstraint(fields=["registered_model", "version"], name="release_version_once")]

    def __str__(self) -> str:
        return f"{self.registered_model.name}:{self.version}"

    @property
    def directory(self) -> Path:
        return Path(settings.HOME, "releases", self.key)

    @property
    def file(self) -> Path:
        return self.directory / MODEL_FILE

    def to_reference(self) -> ModelReference:
        return ModelReference(MODEL_KEY_PREFIX + self.key)


class Alias(models.Model):
    """A movable name for one release of a registered model, such as `production`."""

    registered_model = models.ForeignKey(RegisteredModel, models.PROTECT, related_name="aliases")
    name = models.CharField(max_length=64)
    release = models.ForeignKey(Release, models.PROTECT, related_name="aliases")
    previous_release = models.ForeignKey(Release, models.SET_NULL, null=True, related_name="+")
    moved_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    moved_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["registered_model", "name"], name="alias_once")]

    def __str__(self) -> str:
        return f"{self.registered_model.name}:{self.name}"


@receiver(post_delete, sender=Release)
def _delete_release_files(instance: Release, **_: Any) -> None:
    transaction.on_commit(partial(disk.discard, instance.directory))
