from django.urls import path

from webapp.exports import views

app_name = "exports"
urlpatterns = [
    path("runs/<model:run_id>/use", views.show_use_page, name="use"),
    path("runs/<model:run_id>/exports", views.handle_measurement, name="measurement"),
    path("releases/<name:name>:<name:selector>", views.show_release_page, name="release"),
    path("releases/<name:name>:<name:selector>/exports", views.handle_measurement, name="release_measurement"),
]
