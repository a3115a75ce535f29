from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("inspection", "0001_initial")]

    operations = [
        migrations.RemoveConstraint("evaluation", "evaluated_once"),
        migrations.AddField("evaluation", "dataset_name", models.TextField(blank=True)),
        migrations.AddField("evaluation", "dataset_version", models.IntegerField(default=1)),
        migrations.AlterField(
            "evaluation",
            "dataset",
            models.ForeignKey("datasets.dataset", models.SET_NULL, null=True, blank=True, related_name="evaluations"),
        ),
        migrations.AddConstraint(
            "evaluation",
            models.UniqueConstraint(fields=("run", "dataset", "dataset_version", "split"), name="evaluated_once"),
        ),
    ]
