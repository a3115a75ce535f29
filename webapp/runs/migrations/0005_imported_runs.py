from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("runs", "0004_sampled_scores_and_dataset_version")]
    operations = [
        migrations.AddField("run", "imported", models.BooleanField(default=False)),
        migrations.AddField("run", "followed", models.TextField(blank=True)),
    ]
