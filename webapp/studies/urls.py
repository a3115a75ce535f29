from django.urls import path

from webapp.studies import services, verdict_views, views

app_name = "studies"
urlpatterns = [
    path("studies", views.list_studies, name="list"),
    path("studies/new", views.create_study, name="new"),
    path("studies/compare", views.compare_runs, name="compare"),
    path("studies/compare/verdict", verdict_views.update_verdict, name="verdict"),
    path("studies/compare/latency/<int:first_id>/<int:second_id>", verdict_views.time_pair, name="time_pair"),
    path("studies/compare/newest", views.evaluate_on_current_labels, name="score_newest"),
    path("runs/<int:run_id>/control", views.launch_control_study, name="control"),
    path("runs/<int:run_id>/fast", views.make_fast, name="make_fast"),
    path("runs/<int:run_id>/teacher", views.compare_with_teacher, name="beside_teacher"),
    path("studies/compare.csv", views.download_comparison_csv, name="compare_csv"),
    path("studies/<int:study_id>", views.show_study, name="detail"),
    path("studies/<int:study_id>/study.html", views.download_html, name="offline"),
    path("studies/<int:study_id>/runs.csv", views.download_runs_csv, name="runs_csv"),
    path("studies/<int:study_id>/means.csv", views.download_settings_csv, name="settings_csv"),
    path("studies/<int:study_id>/stop", views.apply_action, {"action": services.stop}, name="stop"),
    path("studies/<int:study_id>/resume", views.apply_action, {"action": services.resume}, name="resume"),
    path("studies/<int:study_id>/delete", views.delete_study, name="delete"),
]
