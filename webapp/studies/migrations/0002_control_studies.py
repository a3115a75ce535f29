from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("studies", "0001_initial")]

    operations = [
        migrations.AddField("member", "variant", models.CharField(max_length=50, blank=True)),
        migrations.AddField(
            "study",
            "control_of",
            models.OneToOneField("runs.run", models.SET_NULL, null=True, blank=True, related_name="control_study"),
        ),
    ]
