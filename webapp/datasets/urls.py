from django.urls import path

from webapp.datasets import crops, views

app_name = "datasets"

urlpatterns = [
    path("datasets", views.list_datasets, name="list"),
    path("datasets/add", views.add_path, name="add"),
    path("datasets/download", views.add_download, name="download"),
    path("datasets/<int:dataset_id>", views.show_gallery, name="detail"),
    path("datasets/<int:dataset_id>/images/<int:index>", views.serve_image, name="image"),
    path("datasets/<int:dataset_id>/images/<int:index>/crop", crops.serve_crop, name="crop"),
    path("datasets/<int:dataset_id>/statistics", views.show_statistics, name="statistics"),
    path("datasets/<int:dataset_id>/classes.csv", views.download_classes_csv, name="classes_csv"),
    path("datasets/<int:dataset_id>/health", views.show_health, name="health"),
    path("datasets/<int:dataset_id>/problems.csv", views.download_problems_csv, name="problems_csv"),
    path("datasets/<int:dataset_id>/versions", views.list_versions, name="versions"),
    path("datasets/<int:dataset_id>/versions/new", views.create_version, name="freeze"),
    path("datasets/<int:dataset_id>/versions/<int:number>/restore", views.restore_version, name="restore"),
    path("datasets/<int:dataset_id>/export", views.export_dataset, name="export"),
    path("datasets/<int:dataset_id>/read", views.reread_directory, name="read_again"),
    path("datasets/<int:dataset_id>/intake", views.handle_update_job, name="update_job"),
    path("datasets/<int:dataset_id>/retry", views.retry_import, name="retry"),
    path("datasets/<int:dataset_id>/rename", views.rename_dataset, name="rename"),
    path("datasets/<int:dataset_id>/delete", views.delete_dataset, name="delete"),
]
