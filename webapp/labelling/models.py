from pathlib import Path

from django.db import models

from webapp.jobs.models import Job


class Review(Job):
    """The job that runs a model over a dataset's labelled images, to find label issues."""

    parent_directory_name = "reviews"

    dataset = models.ForeignKey("datasets.Dataset", models.CASCADE, related_name="reviews")
    model = models.CharField(max_length=40)  # a run's id, or the name of a ready model
    model_name = models.TextField()  # outlives the run

    @property
    def detections_directory(self) -> Path:
        return self.directory / "detections"

    def list_detection_files(self) -> list[Path]:
        """Return the shards of the stored detections. Releases before 0.4.0 stored them in a single file."""
        return sorted([*self.detections_directory.glob("*.npz"), *self.directory.glob("detections.npz")])


class Reservation(models.Model):
    """The unlabelled images that one editor has open or prefetched. Other editors are offered them last."""

    dataset = models.ForeignKey("datasets.Dataset", models.CASCADE, related_name="reservations")
    holder = models.CharField(max_length=64)  # a hash of the browser's session key
    image_indices = models.JSONField()
    expires_at = models.DateTimeField()


class Dismissal(models.Model):
    """A label issue that a user has rejected. It applies to later reviews too."""

    dataset = models.ForeignKey("datasets.Dataset", models.CASCADE, related_name="dismissals")
    image = models.IntegerField()
    kind = models.CharField(max_length=20)
    box = models.JSONField()
