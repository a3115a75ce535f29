from django.db import models

from webapp.jobs.models import Job

# The key of the unexported model in `ExportMeasurement.results`, beside the values of `ExportFormat`.
BASELINE_FORMAT = "safetensors"


class ExportMeasurement(Job):
    """The size, latency and AP of each export of one model. Runs and releases with an equal digest share it."""

    parent_directory_name = "tmp"

    name = models.TextField()  # for the Workers page
    model_key = models.CharField(max_length=100)  # as in `ModelReference`
    digest = models.CharField(max_length=64, db_index=True)
    dataset = models.ForeignKey("datasets.Dataset", models.SET_NULL, null=True, related_name="+")
    dataset_name = models.TextField(blank=True)  # empty if AP is not measured; outlives the dataset
    dataset_version = models.IntegerField(default=1)
    split = models.CharField(max_length=8, blank=True)
    image_count = models.IntegerField(default=0)
    is_sample = models.BooleanField(default=False)  # whether the split has more than `image_count` usable images
    hardware = models.CharField(max_length=300, blank=True)
    results = models.JSONField(default=dict)  # maps a format to the fields of `api.FormatResult`
