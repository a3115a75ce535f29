from django.apps import AppConfig


class EvaluationsConfig(AppConfig):
    name = "webapp.evaluations"
    label = "inspection"  # stored databases know its tables and migrations by this name
