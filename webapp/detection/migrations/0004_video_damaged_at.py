from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("detection", "0003_videos_outlive_their_run"),
    ]

    operations = [
        migrations.AddField(
            model_name="video",
            name="damaged_at",
            field=models.FloatField(blank=True, null=True),
        ),
    ]
