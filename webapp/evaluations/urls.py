from django.urls import path

from webapp.evaluations import object_views, recommendations, similarity_views, views

app_name = "evaluations"
urlpatterns = [
    path("runs/<int:run_id>/evaluate", views.evaluation, name="evaluation"),
    path("runs/<int:run_id>/evaluate/<int:dataset_id>/<slug:split>", views.start, name="start"),
    path("runs/<int:run_id>/recommendations", recommendations.show_recommendations, name="recommendations"),
    path("runs/<int:run_id>/errors", views.browse_errors, name="errors"),
    path("runs/<int:run_id>/errors/similar", similarity_views.show_similar, name="similar"),
    path("runs/<int:run_id>/predictors", views.predictors, name="predictors"),
    path("runs/<int:run_id>/predictors/<int:index>", views.predictor, name="predictor"),
    path("evaluations/<int:evaluation_id>/progress", views.progress, name="progress"),
    path("evaluations/<int:evaluation_id>/stop", views.stop, name="stop"),
    path("evaluations/<int:evaluation_id>/threshold", views.adopt, name="adopt"),
    path("evaluations/<int:evaluation_id>/classes.csv", views.classes_csv, name="classes_csv"),
    path("evaluations/<int:evaluation_id>/slices", object_views.show_weak_slices, name="slices"),
    path("evaluations/<int:evaluation_id>/similarity", similarity_views.start_job, name="start_similarity"),
    path("similarity/<int:job_id>/progress", similarity_views.show_progress, name="similarity_progress"),
    path("similarity/<int:job_id>/stop", similarity_views.stop_job, name="stop_similarity"),
]
