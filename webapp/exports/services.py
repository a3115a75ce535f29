"""Starting and finding measurements of exports. Both the pages and the API call these."""

from django.contrib.auth.models import User
from django.db import transaction

from detector.evaluation.evaluator import match_classes
from detector.evaluation.splits import list_scorable_splits, list_split_images
from detector.model_card import read_card
from webapp.datasets.models import Dataset
from webapp.detection.digests import get_model_digest
from webapp.evaluations.services import get_default_version, get_newest_version
from webapp.exports.models import ExportMeasurement
from webapp.exports.sources import ExportSource
from webapp.jobs.models import ACTIVE_STATUSES


def find_measurement(source: ExportSource) -> ExportMeasurement | None:
    """Return the latest measurement of the model's present weights and thresholds."""
    return ExportMeasurement.objects.filter(digest=get_model_digest(source.file)).order_by("pk").last()


def start_measurement(user: User, source: ExportSource, dataset: Dataset | None) -> ExportMeasurement:
    """Queue a measurement, or return an equal one that is active. Without `dataset`, AP is not measured."""
    values: dict[str, object] = {"digest": get_model_digest(source.file), "dataset": dataset}
    if dataset:
        dataset.require_ready()
        version = get_default_version(source.run, dataset) if source.run else get_newest_version(dataset)
        content = dataset.load(version)
        split = list_scorable_splits(content)[0]
        list_split_images(content, split, dataset.name)
        match_classes(read_card(source.file).classes, content.classes, source.name)
        values |= {"dataset_name": dataset.name, "dataset_version": version, "split": split}
    with transaction.atomic():
        measurement = ExportMeasurement.objects.filter(status__in=ACTIVE_STATUSES, **values).first()
        if not measurement:
            job_name = f"Exports of {source.name}"
            measurement = ExportMeasurement(owner=user, name=job_name, model_key=source.reference.key, **values)
            measurement.enqueue()
    return measurement
