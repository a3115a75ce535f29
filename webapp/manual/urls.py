from django.urls import path

from webapp.manual import views

app_name = "manual"
urlpatterns = [
    path("manual", views.show_page, {"name": "first-run"}, name="home"),
    path("manual/<slug:name>", views.show_page, name="page"),
    path("manual/images/<str:name>", views.get_image, name="image"),
]
