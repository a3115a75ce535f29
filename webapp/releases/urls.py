from django.urls import path

from webapp.releases import views

app_name = "releases"
urlpatterns = [
    path("releases", views.list_registered_models, name="list"),
    path("releases/<name:name>", views.show_registered_model, name="detail"),
    path("releases/<name:name>/aliases", views.move_alias, name="move_alias"),
    path("releases/<name:name>/aliases/<name:alias>/delete", views.delete_alias, name="delete_alias"),
    path("releases/<name:name>:<name:selector>/delete", views.delete_release, name="delete"),
    path("runs/<int:run_id>/publish", views.publish_release, name="publish"),
]
