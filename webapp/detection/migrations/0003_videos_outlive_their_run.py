from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("detection", "0002_videos_by_ready_models_with_filters")]
    operations = [
        migrations.AlterField(
            "video", "run", models.ForeignKey("runs.run", models.SET_NULL, related_name="videos", null=True, blank=True)
        ),
        migrations.AddField("video", "run_name", models.TextField(blank=True)),
    ]
