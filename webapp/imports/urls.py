from django.urls import path

from webapp.imports import views

app_name = "imports"
urlpatterns = [
    path("runs/import", views.import_run, name="run"),
    path("datasets/<int:dataset_id>/predictions", views.add_predictions, name="predictions"),
]
