from typing import Any

from django.db import migrations


def complete_recipes(apps: Any, _: Any) -> None:
    runs = apps.get_model("runs", "Run").objects
    for pk, recipe in list(runs.values_list("pk", "recipe")):
        runs.filter(pk=pk).update(recipe={"edge_passes": 0, "consensus": False, "nms_iou": 0.55} | recipe)


class Migration(migrations.Migration):
    dependencies = [("runs", "0001_initial")]
    operations = [migrations.RunPython(complete_recipes)]
