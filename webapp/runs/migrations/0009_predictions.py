from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("runs", "0008_rename_fields")]

    operations = [migrations.AddField("run", "predictions", models.JSONField(blank=True, null=True))]
