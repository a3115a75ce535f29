import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import webapp.jobs.models


class Migration(migrations.Migration):
    dependencies = [
        ("datasets", "0001_initial"),
        ("runs", "0005_imported_runs"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="SpeedTest",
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
                ("hardware", models.CharField(max_length=300)),
                ("workload", models.TextField()),
                ("recipe", models.JSONField()),
                ("pace", models.JSONField(null=True)),
                ("detect_ms", models.FloatField(null=True)),
                (
                    "dataset",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="datasets.dataset"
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
    ]
