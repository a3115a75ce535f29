import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import webapp.jobs.models


class Migration(migrations.Migration):
    dependencies = [
        ("datasets", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="dataset",
            name="base",
            field=models.CharField(default="index.npz", max_length=40),
        ),
        migrations.AddField(
            model_name="dataset",
            name="excluded",
            field=models.IntegerField(default=0),
        ),
        migrations.AddField(
            model_name="dataset",
            name="frame_seconds",
            field=models.FloatField(default=1),
        ),
        migrations.AddField(
            model_name="dataset",
            name="gone",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="dataset",
            name="readings",
            field=models.IntegerField(default=1),
        ),
        migrations.AddField(
            model_name="dataset",
            name="renamed",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="dataset",
            name="revision",
            field=models.IntegerField(default=0),
        ),
        migrations.AddField(
            model_name="dataset",
            name="unlabelled",
            field=models.IntegerField(default=0),
        ),
        migrations.CreateModel(
            name="Intake",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(default=webapp.jobs.models.new_key, editable=False, max_length=16)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("stopped", "Stopped"),
                            ("finished", "Finished"),
                            ("failed", "Failed"),
                        ],
                        db_index=True,
                        default="queued",
                        max_length=16,
                    ),
                ),
                ("progress", models.FloatField(blank=True, null=True)),
                ("message", models.TextField(blank=True)),
                ("error", models.TextField(blank=True)),
                ("stop_requested", models.BooleanField(default=False)),
                ("attempts", models.IntegerField(default=0)),
                ("token", models.CharField(blank=True, max_length=16)),
                ("worker", models.CharField(blank=True, max_length=300)),
                ("renewed_at", models.DateTimeField(blank=True, null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("queued_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("started_at", models.DateTimeField(blank=True, null=True)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                (
                    "source",
                    models.CharField(
                        choices=[
                            ("upload", "Upload"),
                            ("path", "Path"),
                            ("download", "Download"),
                            ("synthetic", "Synthetic"),
                        ],
                        default="path",
                        max_length=16,
                    ),
                ),
                ("location", models.TextField(blank=True)),
                ("frame_seconds", models.FloatField(default=1)),
                ("applied", models.BooleanField(default=False)),
                (
                    "dataset",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="intakes", to="datasets.dataset"
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Edit",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("image", models.IntegerField()),
                ("labelled", models.BooleanField(default=False)),
                ("excluded", models.BooleanField(default=False)),
                ("rows", models.JSONField(default=list)),
                ("split", models.SmallIntegerField(blank=True, null=True)),
                ("withdrawn", models.BooleanField(default=False)),
                (
                    "dataset",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="edits",
                        to="datasets.dataset",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("dataset", "image"), name="edited_once")],
            },
        ),
        migrations.CreateModel(
            name="Version",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.IntegerField()),
                ("revision", models.IntegerField(default=0)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("changes", models.TextField()),
                ("labelled", models.IntegerField()),
                ("boxes", models.IntegerField()),
                ("classes", models.IntegerField()),
                (
                    "author",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "dataset",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="versions",
                        to="datasets.dataset",
                    ),
                ),
            ],
            options={
                "ordering": ["-number"],
                "constraints": [models.UniqueConstraint(fields=("dataset", "number"), name="version_once")],
            },
        ),
    ]
