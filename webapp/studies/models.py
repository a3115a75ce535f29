from typing import Any

from django.conf import settings
from django.db import models
from django.db.models.signals import pre_delete
from django.dispatch import receiver
from django.utils import timezone

from webapp.datasets.models import Dataset
from webapp.studies.grid import VARIANT


class Study(models.Model):
    """Runs launched together over a grid. Its status is derived from theirs."""

    name = models.CharField(max_length=200)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+")
    dataset = models.ForeignKey("datasets.Dataset", models.SET_NULL, null=True, blank=True, related_name="+")
    dataset_name = models.TextField()  # shown once the dataset has been deleted
    recipe_name = models.CharField(max_length=50)
    fixed = models.JSONField(default=dict)  # the recipe overrides that all its runs share
    axes = models.JSONField(default=list)  # [[key, values], ...]; a list, since PostgreSQL reorders an object's keys
    control_of = models.OneToOneField("runs.Run", models.SET_NULL, null=True, blank=True, related_name="control_study")
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.name

    @property
    def is_control(self) -> bool:
        return VARIANT in dict(self.axes)

    @property
    def dataset_title(self) -> str:
        return self.dataset.name if self.dataset else self.dataset_name


class Member(models.Model):
    study = models.ForeignKey(Study, models.CASCADE, related_name="members")
    run = models.OneToOneField("runs.Run", models.CASCADE, related_name="member")
    variant = models.CharField(max_length=50, blank=True)


@receiver(pre_delete, sender=Dataset)
def _store_dataset_name(instance: Dataset, **_: Any) -> None:
    Study.objects.filter(dataset=instance).update(dataset_name=instance.name)
