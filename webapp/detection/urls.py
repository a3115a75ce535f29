from django.urls import path

from webapp.detection import views

app_name = "detection"
urlpatterns = [
    path("detect", views.list_models, name="home"),
    path("detect/videos/<int:video_id>", views.handle_video_card, name="video"),
    path("detect/videos/<int:video_id>/counts", views.show_counts, name="counts"),
    path("runs/<model:run_id>/detect", views.detect, name="detect"),
    path("runs/<int:run_id>/detect/wait", views.poll_for_model, name="await_model"),
    path("runs/<int:run_id>/inspect", views.inspect, name="inspect"),
]
