from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("runs", "0006_speed_tests")]
    operations = [
        migrations.AddField(
            "run",
            "taught_by",
            models.ForeignKey("runs.run", models.SET_NULL, null=True, blank=True, related_name="students"),
        ),
        migrations.AddField("run", "timing", models.JSONField(null=True, blank=True)),
    ]
