from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import migrations, models

from detector.data.index import load_index
from detector.errors import InputError


def _validation_images(dataset: Any) -> int:
    """0 where the dataset can no longer tell."""
    try:
        return len(load_index(Path(settings.HOME, "datasets", dataset.key, "index.npz")).indices("val"))
    except InputError:
        return 0


def mark_samples(apps: Any, _: Any) -> None:
    """Stored validations say how many images they saw, but not whether those were all."""
    runs, events = (apps.get_model("runs", name).objects for name in ("Run", "Event"))
    sizes = {dataset.pk: _validation_images(dataset) for dataset in apps.get_model("datasets", "Dataset").objects.all()}
    for pk, dataset in list(runs.values_list("pk", "dataset")):
        validations = list(events.filter(run=pk, kind="validation").order_by("seq"))
        whole = max([sizes.get(dataset, 0), *(event.data["images"] for event in validations)])
        for event in validations:
            event.data["sample"] = event.data["images"] < whole
        if any(event.data["sample"] for event in validations):
            events.bulk_update(validations, ["data"], batch_size=100)
            runs.filter(pk=pk).update(ap50_sampled=validations[-1].data["sample"])
            apps.get_model("runs", "CurveSnapshot").objects.filter(run=pk).delete()


class Migration(migrations.Migration):
    dependencies = [("runs", "0003_purge_events_later")]
    operations = [
        migrations.AddField("run", "dataset_version", models.IntegerField(default=1)),
        migrations.AddField("run", "ap50_sampled", models.BooleanField(default=False)),
        # Last, since PostgreSQL cannot alter a table whose rows have changed in the same transaction.
        migrations.RunPython(mark_samples),
    ]
