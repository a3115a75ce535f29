from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("runs", "0009_predictions")]
    operations = [
        migrations.DeleteModel("SpeedTest"),
        migrations.AddField("run", "start_run_name", models.TextField(blank=True)),
    ]
