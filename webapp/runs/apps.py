from django.apps import AppConfig
from django.db.models.signals import post_delete, post_save


class RunsConfig(AppConfig):
    name = "webapp.runs"

    def ready(self) -> None:
        from webapp.runs import curve_models, purging  # noqa: F401 (registers the model)

        post_delete.connect(purging.record_deleted_run, self.get_model("Run"))
        post_save.connect(purging.drop_stale_events, self.get_model("Run"))
