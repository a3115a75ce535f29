from django.db import models


class CurveSnapshot(models.Model):
    """A run's downsampled curves up to some event. It is a cache, which can be rebuilt from the events."""

    run = models.OneToOneField("runs.Run", models.CASCADE, primary_key=True, related_name="+")
    data = models.BinaryField()
