from django.db import migrations


def record_imports(apps, schema_editor):  # type: ignore[no-untyped-def]
    """The index that a dataset already has is its version 1."""
    for dataset in apps.get_model("datasets", "Dataset").objects.filter(status="finished"):
        counts = {"labelled": dataset.images, "boxes": dataset.boxes, "classes": dataset.classes}
        apps.get_model("datasets", "Version").objects.create(
            dataset=dataset,
            number=1,
            author_id=dataset.owner_id,
            created_at=dataset.created_at,
            changes="Imported",
            **counts,
        )


class Migration(migrations.Migration):
    dependencies = [("datasets", "0002_versions_and_edits")]

    operations = [migrations.RunPython(record_imports, migrations.RunPython.noop)]
