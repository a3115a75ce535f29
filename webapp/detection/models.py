from collections import Counter
from pathlib import Path
from typing import Any

from django.db import models
from django.db.models.signals import pre_delete
from django.dispatch import receiver

from detector.errors import InputError
from webapp.jobs.models import Job
from webapp.runs.models import Run


class Video(Job):
    """An uploaded video and its detection job. Images are never stored, so they have no row."""

    parent_directory_name = "videos"

    run = models.ForeignKey("runs.Run", models.SET_NULL, related_name="videos", null=True, blank=True)
    run_name = models.TextField(blank=True)  # set when the run is deleted
    ready_model = models.CharField(max_length=64, blank=True)  # the built-in model's name, if no run is used
    name = models.CharField(max_length=255)
    min_score = models.FloatField(null=True, blank=True)  # null for the model's; the job stores a single threshold
    tile = models.IntegerField(null=True, blank=True)
    hidden = models.JSONField(default=list, blank=True)  # the names of the excluded classes
    track = models.BooleanField(default=False)
    object_counts = models.JSONField(default=dict, blank=True)  # with `track`, the number of tracks of each class
    digest = models.CharField(max_length=64, blank=True)  # of the model file, once the job has loaded it
    legend = models.JSONField(default=dict, blank=True)  # maps drawn numbers to the class names that no font covers
    limit_reached = models.BooleanField(default=False)
    damaged_at = models.FloatField(null=True, blank=True)  # the time of the first damaged frame, in seconds
    frames = models.IntegerField(default=0)
    detections = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return self.name

    def get_model(self) -> Path | str:
        """Return the run directory or the ready model's name to detect with."""
        if self.run:
            return self.run.directory
        if not self.ready_model:
            raise InputError(f"Its run, {self.run_name}, was deleted before this video was processed.")
        return self.ready_model

    def list_object_counts(self) -> list[tuple[str, int]]:
        """Return `object_counts`, highest first. PostgreSQL does not preserve the order of JSON keys."""
        return Counter(self.object_counts).most_common()

    @property
    def upload_path(self) -> Path:
        return self.directory / "upload"

    @property
    def annotated_path(self) -> Path:
        return self.directory / "annotated.mp4"

    @property
    def json_path(self) -> Path:
        return self.directory / "detections.json"

    @property
    def tracks_path(self) -> Path:
        return self.directory / "tracks.npz"


@receiver(pre_delete, sender=Run)
def _store_run_name(instance: Run, **_: Any) -> None:
    instance.videos.update(run_name=instance.name)
