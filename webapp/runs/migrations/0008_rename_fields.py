from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("runs", "0007_teachers")]
    operations = [
        # The columns keep their names.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameField("run", "followed", "source_directory"),
                migrations.AlterField("run", "source_directory", models.TextField(blank=True, db_column="followed")),
                migrations.RenameField("run", "taught_by", "teacher_run"),
                migrations.AlterField(
                    "run",
                    "teacher_run",
                    models.ForeignKey(
                        "runs.run",
                        models.SET_NULL,
                        null=True,
                        blank=True,
                        related_name="students",
                        db_column="taught_by_id",
                    ),
                ),
            ]
        )
    ]
