from django.urls import path

from webapp.jobs import views

app_name = "jobs"
urlpatterns = [path("workers", views.show_workers, name="workers")]
