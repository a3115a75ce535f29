from django.urls import path

from webapp.labelling import views

app_name = "labelling"

urlpatterns = [
    path("datasets/<int:dataset_id>/label", views.show_editor, name="editor"),
    path("datasets/<int:dataset_id>/review", views.show_review, name="review"),
    path("datasets/<int:dataset_id>/review/start", views.start_review, name="start_review"),
]
