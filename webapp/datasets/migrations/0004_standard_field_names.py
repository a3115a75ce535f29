"""Renames fields and one model in Python only: every table and column keeps its name."""

from typing import Any

from django.db import migrations, models

# The model, the column (which was the field's name), the new field name, and the field.
RENAMES: list[tuple[str, str, str, models.Field[Any, Any]]] = [
    ("dataset", "images", "image_count", models.IntegerField(default=0, db_column="images")),
    ("dataset", "boxes", "box_count", models.IntegerField(default=0, db_column="boxes")),
    ("dataset", "classes", "class_count", models.IntegerField(default=0, db_column="classes")),
    ("dataset", "problems", "problem_count", models.IntegerField(default=0, db_column="problems")),
    ("dataset", "unlabelled", "unlabelled_count", models.IntegerField(default=0, db_column="unlabelled")),
    ("dataset", "excluded", "excluded_count", models.IntegerField(default=0, db_column="excluded")),
    ("dataset", "base", "base_index_name", models.CharField(max_length=40, default="index.npz", db_column="base")),
    ("dataset", "renamed", "class_renames", models.JSONField(default=list, db_column="renamed")),
    ("dataset", "gone", "missing_image_indices", models.JSONField(default=list, db_column="gone")),
    ("dataset", "readings", "read_count", models.IntegerField(default=1, db_column="readings")),
    ("edit", "withdrawn", "is_deleted", models.BooleanField(default=False, db_column="withdrawn")),
    ("version", "labelled", "labelled_count", models.IntegerField(db_column="labelled")),
    ("version", "boxes", "box_count", models.IntegerField(db_column="boxes")),
    ("version", "classes", "class_count", models.IntegerField(db_column="classes")),
]


class Migration(migrations.Migration):
    dependencies = [("datasets", "0003_first_versions")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                *(migrations.RenameField(model, column, name) for model, column, name, _ in RENAMES),
                *(migrations.AlterField(model, name, field) for model, _, name, field in RENAMES),
                migrations.RenameModel("Intake", "DatasetUpdateJob"),
                migrations.AlterModelTable("datasetupdatejob", "datasets_intake"),
                migrations.AlterModelOptions("datasetupdatejob", {"verbose_name": "dataset update"}),
                migrations.AlterField(
                    "datasetupdatejob",
                    "dataset",
                    models.ForeignKey("datasets.Dataset", models.CASCADE, related_name="update_jobs"),
                ),
            ]
        )
    ]
