from django.urls import path

from webapp.runs import assignment, launch, live, panels, quick_start, services, views

app_name = "runs"
urlpatterns = [
    path("datasets/synthetic", quick_start.start_synthetic_run, name="quick_start"),
    path("runs", views.list_runs, name="list"),
    path("runs/existing", views.filter_existing_runs, name="existing"),
    path("runs/new", launch.launch_run, name="launch"),
    path("runs/new/estimate", launch.show_estimate, name="estimate"),
    path("runs/new/augmentation", launch.show_augmentation, name="augmentation"),
    path("runs/<int:run_id>", live.show_run, name="detail"),
    path("runs/<int:run_id>/live", live.poll_run, name="live"),
    path("runs/<int:run_id>/previews/<int:seq>", live.get_previews, name="previews"),
    path("runs/<int:run_id>/class-scores", panels.get_class_scores, name="class_scores"),
    path("runs/<int:run_id>/hard-images", panels.get_hard_images, name="hard_images"),
    path("runs/<int:run_id>/hardware", panels.get_hardware_figures, name="hardware"),
    path("runs/<int:run_id>/assignments", assignment.get_assignments, name="assignments"),
    path("runs/<int:run_id>/curves.csv", live.download_curves_csv, name="csv"),
    path("runs/<int:run_id>/head", views.poll_header, name="head"),
    path("runs/<int:run_id>/edit", views.edit_run, name="edit"),
    path("runs/<int:run_id>/stop", views.apply_action, {"action": services.stop}, name="stop"),
    path("runs/<int:run_id>/resume", views.apply_action, {"action": services.resume}, name="resume"),
    path("runs/<int:run_id>/delete", views.apply_action, {"action": services.delete}, name="delete"),
]
